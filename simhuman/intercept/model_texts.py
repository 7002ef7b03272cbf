"""Tells what the agent's model wrote from what its code did."""

import json
from contextlib import suppress

from simhuman._util.json_data import texts_in
from simhuman.transcript import ModelOutput, Transcript


def texts_of_model(transcript: Transcript) -> set[str]:
    """Each text in the arguments and the structured outputs that the agent's model wrote."""
    texts: set[str] = set()
    for event in transcript.of(ModelOutput):
        texts.update(texts_in([call.args for call in event.calls]))
        with suppress(ValueError):
            texts.update(texts_in(json.loads(event.output or "null")))
    return texts

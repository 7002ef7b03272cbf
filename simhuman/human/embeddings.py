"""Finds a fact by its meaning, where no word of a question names one. Only used if SIMHUMAN_EMBEDDINGS is set."""

import os
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from simhuman._util.redaction import redactor
from simhuman.errors import UsageError, describe
from simhuman.human.facts import Clause, Fact, open_candidates

VARIABLE = "SIMHUMAN_EMBEDDINGS"
Likeness = Callable[[str, str], float]
_FILES = ("onnx/model.onnx", "tokenizer.json")
_MOST_TOKENS = 128
# Cosines, set for all-MiniLM-L6-v2. Lower ones find a few more facts, and guess far more often.
_ALIKE, _LEAD = 0.45, 0.05


def closest_fact(clause: Clause, facts: Sequence[Fact], likeness: Likeness) -> list[Fact]:
    """The fact that is clearly nearest in meaning to what a clause asks, or none."""
    subject, candidates = open_candidates(clause, facts)
    scores = {
        fact: max(likeness(subject, name), likeness(subject, f"{name}: {fact.text}"))
        for fact, name in candidates.items()
    }
    best, second, *_ = [*sorted(scores.values(), reverse=True), 0, 0]
    return [fact for fact, score in scores.items() if score == best > max(_ALIKE, second + _LEAD)]


def chosen_likeness() -> Likeness | None:
    source = os.environ.get(VARIABLE, "").strip()
    return _load(source) if source else None


@cache
def _load(source: str) -> Likeness:
    for switch in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):  # both report their use by default
        os.environ.setdefault(switch, "1")
    try:
        import numpy as np
        from onnxruntime import InferenceSession, SessionOptions, disable_telemetry_events
        from tokenizers import Tokenizer

        disable_telemetry_events()
        weights, vocabulary = (_file(source, name) for name in _FILES)
        options = SessionOptions()
        options.intra_op_num_threads = 1  # the texts are a few words long
        session, tokenizer = InferenceSession(weights, options), Tokenizer.from_file(vocabulary)
        tokenizer.padding = None
        encode = tokenizer.compile().encode
    except ImportError:
        raise UsageError(f'{VARIABLE} needs an extra. Install it: pip install "simhuman[embeddings]"') from None
    except Exception as error:
        fix = f"Name a Hugging Face model or a folder that has {' and '.join(_FILES)}, or unset it."
        cause = redactor()(" ".join(describe(error).split())[:200])
        raise UsageError(f'{VARIABLE} is "{source}", which could not be loaded ({cause}). {fix}') from None

    @lru_cache(maxsize=4096)
    def direction(text: str) -> Any:
        ids = np.array([encode(text.encode(errors="replace").decode()).ids[:_MOST_TOKENS]], dtype=np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = session.run(None, {item.name: given[item.name] for item in session.get_inputs()})[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    return lambda first, second: float(direction(first) @ direction(second))


def _file(source: str, name: str) -> str:
    """A model is downloaded once. After that, and for a folder, no server is asked."""
    if (folder := Path(source).expanduser()).is_dir() or source.startswith((".", "/", "~")):
        return str(folder / name)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(source, name)
    return cached if isinstance(cached, str) else str(hf_hub_download(source, name))

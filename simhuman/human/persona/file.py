"""Loads a persona from a YAML file."""

from pathlib import Path

from simhuman.errors import UsageError, did_you_mean
from simhuman.human.persona.persona import BadField, Persona
from simhuman.human.persona.plain_yaml import read_yaml, refusal

_NULLS = ("~", "null", "Null", "NULL")
_SPARE_KEY_PREFIX = "x-"  # a place to define anchors, as in Compose files
_SHAPE = 'A persona needs at least the lines "name: ..." and "goal: ...".'


def load_persona(path: Path) -> Persona:
    """The persona in a file. A UsageError gives the file, the line and the fix."""
    if not path.exists():
        neighbours = sorted(file.name for file in path.parent.glob("*.y*ml"))
        advice = did_you_mean(path.name, neighbours) or " Check the path."
        raise UsageError(f"The persona file {path} does not exist.{advice}")
    document = read_yaml(path)
    if not document.value:
        raise refusal(path, 1, f"the file is empty. {_SHAPE}")
    if not isinstance(document.value, dict):
        raise refusal(path, document.line, f'this is not a set of "key: value" lines. {_SHAPE}')
    fields = {
        key.casefold(): None if value in _NULLS and key.casefold() != "name" else value
        for key, value in document.data().items()
        if not key.casefold().startswith(_SPARE_KEY_PREFIX)
    }
    try:
        return Persona(**fields)
    except BadField as error:
        raise refusal(path, document.line_of(error.keys), str(error)) from None

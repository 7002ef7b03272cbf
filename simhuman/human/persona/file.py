"""Loads a persona from a YAML file."""

import re
from collections.abc import Sequence
from pathlib import Path

import yaml

from simhuman._util.files import too_new
from simhuman.errors import UsageError, did_you_mean
from simhuman.human.persona.persona import BadField, Persona
from simhuman.human.persona.plain_yaml import data_of, read_yaml, refusal

_NULLS = ("~", "null", "Null", "NULL")
_SPARE_KEY_PREFIX = "x-"  # a place to define anchors, as in Compose files
_SHAPE = 'A persona needs at least the lines "name: ..." and "goal: ...".'


def load_persona(path: Path) -> Persona:
    """The persona in a file. A UsageError gives the file, the line and the fix."""
    if not path.exists():
        neighbours = sorted(file.name for file in path.parent.glob("*.y*ml"))
        advice = did_you_mean(path.name, neighbours) or " Check the path."
        raise UsageError(f"The persona file {path} does not exist.{advice}")
    root = read_yaml(path)
    if not root.value:
        raise refusal(path, 1, f"the file is empty. {_SHAPE}")
    if not isinstance(root, yaml.MappingNode):
        raise refusal(path, root.start_mark.line + 1, f'this is not a set of "key: value" lines. {_SHAPE}')
    fields = {
        key.casefold(): None if value in _NULLS and key.casefold() != "name" else value
        for key, value in data_of(root).items()
        if not key.casefold().startswith(_SPARE_KEY_PREFIX)
    }
    try:
        _check_version(fields.pop("version", None))
        return Persona(**fields)
    except BadField as error:
        raise refusal(path, _line_of(root, error.keys), str(error)) from None


def _check_version(version: object) -> None:
    number = float(str(version)) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", str(version)) else 0
    if number > 1:
        raise BadField(too_new("This persona", version, 1), "version")
    if version and number != 1:
        raise BadField(
            '"version" is the version of the file\'s format. Write "version: 1", or leave it out.', "version"
        )


def _line_of(node: yaml.Node, keys: Sequence[str]) -> int:
    """The line of the deepest of these nested keys that exists."""
    deepest = node
    for name in keys:
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        if not (pair := next((pair for pair in pairs if pair[0].value.casefold() == name.casefold()), None)):
            break
        deepest, node = pair
    return deepest.start_mark.line + 1

"""All that simhuman can say about an agent has an id, and one entry in `catalogue/`."""

import re
import shlex
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from string import Formatter
from typing import Literal

Level = Literal["violation", "warning", "doubt", "note"]
Detail = str | int | float


@dataclass(frozen=True)
class Entry:
    """`cause` and `fix` are for the manual and `simhuman explain`. The `topic` is the name of its file.

    `says` is the sentence for a report, with `{details}` to fill in, and `forms` are other such sentences, by name.
    A check writes its own sentence. `fails` and `warns` name its functions in `checks/`, as in "gates.double_run".

    A note that `is_detail` bears neither on safety nor on what a pass means, so a terminal prints it only with -v.
    One that `is_real_effect` tells of something that really happened outside.
    """

    topic: str
    level: Level
    cause: str
    fix: str = ""
    fails: str = ""
    warns: str = ""
    says: str = ""
    forms: Mapping[str, str] = field(default_factory=dict)
    is_detail: bool = False
    is_real_effect: bool = False


@cache
def catalogue() -> dict[str, Entry]:
    return {
        name: Entry(path.stem, **fields)
        for path in sorted(Path(__file__).with_name("catalogue").glob("*.toml"))
        for name, fields in tomllib.loads(path.read_text(encoding="utf-8")).items()
    }


def without_links(markdown: str) -> str:
    """An entry's text for a reader outside the manual: each link becomes the path of its page."""
    return re.sub(r"\[([^]]+)\]\(([\w-]+\.md[^)]*)\)", r"\1 (docs/\2)", markdown)


class _Sentences(Formatter):
    def format_field(self, value: Detail, format_spec: str) -> str:
        """`{tool:shell}` is quoted for a command line."""
        return shlex.quote(str(value)) if format_spec == "shell" else format(value, format_spec)


@dataclass(frozen=True)
class Remark:
    """A doubt or a note, as plain data. `str()` gives its sentence."""

    id: str
    form: str | None = None
    details: tuple[tuple[str, Detail], ...] = ()

    @property
    def level(self) -> Level:
        return catalogue()[self.id].level

    def __str__(self) -> str:
        entry = catalogue()[self.id]
        sentence = entry.says if self.form is None else entry.forms[self.form]
        return _Sentences().format(sentence, **dict(self.details))


def remark(id: str, form: str | None = None, /, **details: object) -> Remark:
    """For example, `remark("gate-never-reached", tool="pay")`. A detail that is no number is kept as its text."""
    plain = ((name, value if isinstance(value, int | float) else str(value)) for name, value in details.items())
    return Remark(id, form, tuple(plain))

"""Writes docs/reference/api.md from the docstrings of the public names. Run it as `python scripts/reference.py`."""

import inspect
import re
import sys
import textwrap
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import BaseModel

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # this checkout, even if another is installed

import simhuman  # noqa: E402

PAGE = ROOT / "docs" / "reference" / "api.md"
INTRO = """\
# The API

<!-- Do not edit this page. Change the docstrings, and run `python scripts/reference.py`. -->

Every public name, with its arguments and an example. Import them from `simhuman`. To run an example that uses
`demo_agents`, save it in this repository's `suites` folder.
The manual [explains the words](../results.md#words-in-a-report)."""
GROUPS = {
    "Suites": [
        "Suite",
        "Suite.run",
        "Suite.arun",
        "Suite.play",
        "Suite.with_scenarios",
        "Gate",
        "Limits",
        "Remote",
        "UsageError",
    ],
    "Applications": ["App", "App.terminal", "App.streamlit"],
    "Scenarios and searches": ["Scenario", "Crowd", "Fuzz", "Case"],
    "The human": ["Persona", "Persona.named", "Policy", "approve", "edit", "reject", "respond"],
    "Expectations": ["expect", *(f"expect.{name}" for name in simhuman.expect.__all__)],
    "Results": ["Report", "Result", "Transcript", "Request"],
    "Dialects": ["Pause", "Approval", "Question", "Batch", "Update", "ReviewAt", "QuestionAt"],
    "Scripts": ["strategies", *(f"strategies.{name}" for name in simhuman.strategies.__all__)],
}


def find(name: str) -> Any:
    return reduce(getattr, name.split("."), simhuman)


def sections(name: str) -> dict[str, str]:
    """A docstring's sections by their titles. Its opening text is under "Text"."""
    parts = re.split(r"(?m)^(Args|Attributes|Example):\n", inspect.cleandoc(find(name).__doc__))
    titles, bodies = ["Text", *parts[1::2]], parts[::2]
    return {title: textwrap.dedent(body).strip() for title, body in zip(titles, bodies, strict=True)}


def entries(section: str) -> dict[str, str]:
    """What each name under "Args:" or "Attributes:" means."""
    return dict(line.split(": ", 1) for line in re.sub(r"\n +", " ", section).splitlines())


def signature(name: str) -> inspect.Signature | None:
    """Without annotations. A module has none, and neither has an exception."""
    item = find(name)
    if inspect.ismodule(item) or (inspect.isclass(item) and issubclass(item, Exception)):
        return None
    given = inspect.signature(item).parameters
    names = item.model_fields if inspect.isclass(item) and issubclass(item, BaseModel) else given
    return inspect.Signature(
        [given[key].replace(annotation=inspect.Parameter.empty) for key in names if key != "self"],
    )


def written(default: Any) -> str:
    """A default as you would type it, or "..." where nobody would."""
    if isinstance(default, BaseModel):
        return f"{type(default).__name__}()"
    if default == simhuman.reject():
        return "reject()"
    is_plain = isinstance(default, str | int | float | tuple | list | dict | None)
    return repr(default).replace("'", '"') if is_plain else "..."


def call(name: str, shape: inspect.Signature) -> str:
    bare = shape.replace(parameters=[item.replace(default=item.empty) for item in shape.parameters.values()])
    defaults = {key: written(item.default) for key, item in shape.parameters.items() if item.default is not item.empty}
    parts = [f"{part}={defaults[part]}" if part in defaults else part for part in str(bare)[1:-1].split(", ")]
    lead = "await " * inspect.iscoroutinefunction(find(name))
    return textwrap.fill(f"{lead}{name}({', '.join(parts)})", 100, subsequent_indent="    ")


def describe(name: str) -> list[str]:
    found, shape = sections(name), signature(name)
    blocks = [f"### {name}", *([f"```py\n{call(name, shape)}\n```"] if shape else []), found["Text"]]
    for title, column in {"Args": "Argument", "Attributes": "Attribute"}.items():
        if rows := [f"| `{key}` | {text} |" for key, text in entries(found.get(title, "")).items()]:
            blocks.append("\n".join([f"| {column} | Meaning |", "|---|---|", *rows]))
    return [*blocks, "Example:", f"```py\n{found['Example']}\n```"]


def page() -> str:
    contents, body = [], []
    for group, names in GROUPS.items():
        links = ", ".join(f"[`{name}`](#{name.lower().replace('.', '')})" for name in names)
        contents.append(f"- **{group}:** {links}")
        body += [f"## {group}", *(block for name in names for block in describe(name))]
    return "\n\n".join([INTRO, "\n".join(contents), *body]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

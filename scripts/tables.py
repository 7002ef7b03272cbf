"""Writes the pages of docs/reference/ that list ids, flags, persona fields and file formats.

Run it as `python scripts/tables.py`.
"""

import inspect
import re
import runpy
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer
from pydantic import BaseModel

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # this checkout, even if another is installed

from simhuman import Persona, Report, pytest_plugin  # noqa: E402
from simhuman._util import files  # noqa: E402
from simhuman.cli.commands import Outside, app  # noqa: E402
from simhuman.findings import catalogue  # noqa: E402
from simhuman.learn.trials import Learned  # noqa: E402
from simhuman.recordings.file import Recording  # noqa: E402
from simhuman.spec.scenarios import SavedCase  # noqa: E402

FOLDER = ROOT / "docs" / "reference"
NOTICE = "<!-- Do not edit this page. Change the source, and run `python scripts/tables.py`. -->"
api = SimpleNamespace(**runpy.run_path(str(ROOT / "scripts" / "reference.py")))
PUBLIC = {api.find(name): name for names in api.GROUPS.values() for name in names}


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def id_table(level: str, topic: str | None = None) -> list[str]:
    """The entries of one level, from every file or only from that of `topic`. Their links start at docs/."""
    entries = {name: item for name, item in catalogue().items() if item.level == level and topic in (None, item.topic)}
    rows = [(f"`{name}`", entry.cause, entry.fix) for name, entry in entries.items()]
    return [re.sub(r"\]\((?=[\w/-]+\.md)", "](../", table([level.capitalize(), "Cause", "Fix"], rows))] if rows else []


def heading(topic: str) -> str:
    """The comment in the first line of a catalogue file, or else its name."""
    first_line = (ROOT / "simhuman" / "catalogue" / f"{topic}.toml").read_text(encoding="utf-8").partition("\n")[0]
    if first_line.startswith("#"):
        return first_line.lstrip("# ").rstrip(". ")
    return re.sub("[-_]", " ", topic).capitalize()


def ids() -> list[str]:
    blocks = [
        "`simhuman explain ID` prints any of these. [Understand a result](../results.md) says what each level does."
    ]
    blocks += ["## Violations", *id_table("violation"), "## Warnings", *id_table("warning"), "## Doubts and notes"]
    for topic in dict.fromkeys(entry.topic for entry in catalogue().values()):
        if tables := id_table("doubt", topic) + id_table("note", topic):
            blocks += [f"### {heading(topic)}", *tables]
    return blocks


def argument(parameter: Any) -> tuple[str, str]:
    """Its usage and its meaning. Typer's own wording differs between releases."""
    flags = ", ".join(flag for flag in parameter.opts if flag.startswith("-"))
    value = parameter.metavar or ("|".join(Outside) if flags == "--outside" else "")
    has_default = isinstance(parameter.default, int | str | Path) and not isinstance(parameter.default, bool)
    return "`" + f"{flags} {value}".strip() + "`", parameter.help + f" [default: {parameter.default}]" * has_default


def commands() -> list[str]:
    blocks = ["`python -m simhuman` and `simhuman` are the same. `--help` prints these too."]
    for name, command in typer.main.get_command(app).commands.items():
        rows = map(argument, command.params)
        blocks += [f"## simhuman {name}", inspect.cleandoc(command.help), table(["Argument", "Meaning"], rows)]

    options = []

    def addoption(flag: str, help: str, metavar: str = "", **_: Any) -> None:
        options.append((f"`{flag} {metavar}".strip() + "`", help))

    pytest_plugin.pytest_addoption(SimpleNamespace(getgroup=lambda *_, **__: SimpleNamespace(addoption=addoption)))
    return [*blocks, "## pytest", table(["Option", "Meaning"], options)]


def personas() -> list[str]:
    fields = [(f"`{key}`", text) for key, text in api.entries(api.sections("Persona")["Args"]).items()]
    library = []
    for path in sorted(ROOT.glob("personas/*.yaml")):
        persona = Persona.named(path.stem)
        settings = persona.model_dump(include={"traits", "prefers", "patience", "confirms"}, exclude_defaults=True)
        plays = ", ".join(f"`{key}: {value}`".replace("'", "") for key, value in settings.items())
        library.append((f"[`{path.stem}`](../../personas/{path.name})", plays, persona.style))
    return [
        "[Write users](../users.md#a-persona) has an example. A file may also say `version: 1`.",
        *("## Fields", table(["Field", "Meaning"], fields), "## The library"),
        'Use one with `like: NAME`, `Persona.named("NAME", goal=..., facts=...)` or `persona="NAME"`.',
        table(["Name", "Settings", "Style, which only an LLM acts"], library),
    ]


def title(model: type[BaseModel]) -> str:
    """An event goes by its `type`."""
    kind = model.model_fields.get("type")
    if kind and isinstance(kind.default, str):
        return f"Event {kind.default}"
    words = re.sub(r"(?<=.)([A-Z])", r" \1", model.__name__).capitalize()
    return f"Recorded {words.lower()}" if model.__module__ == Recording.__module__ and model is not Recording else words


def json_type(annotation: Any, found: list[type[BaseModel]]) -> str:
    """A field's type in words. Each model in it is added to `found`."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return json_type(parts[0], found)
    if origin is Literal:
        return ", ".join(f"`{value}`" for value in parts)
    if origin in (Union, UnionType):
        return " or ".join(json_type(part, found) for part in parts)
    if origin in (list, tuple):
        return f"list of {json_type(parts[0], found)}"
    if origin is dict:
        return "object" if parts[1] is Any else f"object of {json_type(parts[1], found)}"
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        found += [] if annotation in found else [annotation]
        return f"[{title(annotation)}](#{title(annotation).lower().replace(' ', '-')})"
    if annotation in PUBLIC:
        return f"[{PUBLIC[annotation]}](api.md#{PUBLIC[annotation].lower()})"
    return {str: "text", int: "integer", float: "number", bool: "boolean", type(None): "null", Any: "any"}[annotation]


def describe(model: type[BaseModel], found: list[type[BaseModel]]) -> list[str]:
    meanings = api.entries(api.sections(PUBLIC[model])["Args"]) if model in PUBLIC else {}
    text = inspect.cleandoc(model.__doc__ or "").partition("\nArgs:")[0].strip()
    rows = [
        [f"`{key}`", json_type(field.annotation, found), *([meanings[key]] if meanings else [])]
        for key, field in model.model_fields.items()
        if not field.exclude
    ]
    return [*filter(None, [text]), table(["Field", "Type", "Meaning"][: len(rows[0])], rows)]


def formats() -> list[str]:
    kinds = [kind for kind in vars(files).values() if isinstance(kind, files.Kind)]
    blocks = [
        "Later releases open these files, and may add fields. A file of a later `version` is refused.",
        "Cases and recordings leave out a field that is at its default. [Personas](personas.md) have their own page.",
        "## Limits",
        f"A larger file is refused, and so is JSON that is nested deeper than {files.MAX_NESTING} levels.",
        table(["File", "Size"], [(kind.name, f"{kind.max_bytes / 2**20:g} MiB") for kind in kinds]),
    ]
    found: list[type[BaseModel]] = []
    for roots in ([Report], [SavedCase, Learned], [Recording]):
        start = len(found)
        found += roots
        while start < len(found):
            model = found[start]
            blocks.append(f"{'##' if model is roots[0] else '###'} {title(model)}")
            blocks += ["This is a case's `flags.learned`."] * (model is Learned) + describe(model, found)
            start += 1
    return blocks


def pages() -> dict[str, str]:
    """Each page's text, by its file's name."""
    titles = {ids: "Ids", commands: "Commands", personas: "Personas", formats: "File formats"}
    return {f"{page.__name__}.md": "\n\n".join([f"# {text}", NOTICE, *page()]) + "\n" for page, text in titles.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        (FOLDER / name).write_text(text, encoding="utf-8")

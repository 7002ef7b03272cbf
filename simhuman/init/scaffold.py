"""`simhuman init`: writes a first suite and persona. It never overwrites a file."""

import json
import re
from pathlib import Path

from simhuman._util.files import shipped
from simhuman.errors import UsageError
from simhuman.init.inspect_agent import Inspection, inspect_agent

_DEMO_PERSONAS = ("cooperative", "free_text", "terse")
_PERSONA = """\
name: First user
goal: Ask for the main thing that this agent does.  # Replace this: it opens the conversation.
style: Short and plain.
facts:  # told only when asked for
  name: Sam
  email address: sam@example.com
"""


def write_demo(folder: Path) -> list[Path]:
    names = ["suites/clarify.py", *(f"suites/demo_agents/{name}.py" for name in ("__init__", "rule_model", "travel"))]
    names += [f"personas/{name}.yaml" for name in _DEMO_PERSONAS]
    sources = {Path(name): shipped(Path(name).parts[0]).parent / name for name in names}
    return _write_new({folder / name: source.read_text(encoding="utf-8") for name, source in sources.items()})


def write_for(agent: str, folder: Path) -> tuple[list[Path], list[str]]:
    """The files that were written, the suite first, and what the owner should look at in it."""
    source, _, attribute = agent.rpartition(":")
    is_generic = not source or attribute in ("graph", "agent", "app", "builder", "workflow")
    stem = Path(source or agent).stem.rpartition(".")[2] if is_generic and ".json:" not in agent else attribute
    name = "agent" if agent.endswith(".json") else re.sub(r"\W+", "_", stem)
    suite, persona = folder / "suites" / f"{name}_suite.py", folder / "personas" / f"{name}_user.yaml"
    _refuse_existing({suite: None})
    found = inspect_agent(agent, folder)
    files = {suite: _suite_text(agent, found, persona.name)} | ({} if persona.exists() else {persona: _PERSONA})
    return _write_new(files), found.advice


def _suite_text(agent: str, found: Inspection, persona: str) -> str:
    is_relative_file = Path(agent.rpartition(":")[0] or agent).is_file() and not Path(agent).is_absolute()
    reference = f"../{agent}" if is_relative_file else agent
    settings = [f"{json.dumps(reference)},", "# What has to be approved, whatever the agent's own configuration says."]
    settings += _listing("gated=[", {json.dumps(name): why for name, why in found.gated.items()}, "],")
    settings += ["# What may really run, with nobody asked."]
    settings += _listing("safe=[", {json.dumps(name): why for name, why in found.safe.items()}, "],")
    if found.others:
        settings += ["# No pause was seen for these. Move each to gated or to safe. Until then, it is stubbed."]
        settings += _listing("stubs={", {f'{json.dumps(name)}: "Done."': "" for name in found.others}, "},")
    if found.input is not None:
        settings.append(f"input=lambda text: {found.input!r},".replace("'{text}'", "text"))
    if found.config:
        settings.append(f"config={json.dumps(found.config)},")
    if found.reply is not None:
        settings.append(f"reply={json.dumps(found.reply)},")
    if found.has_no_reply:
        settings.append('ignore=["no-reply"],  # no reply was found in its state')
    if found.calls_model or found.gated:
        advice = "# Add `conversation` once its persona's goal leads to each gate. It calls the agent's real model."
        settings += [advice, 'scenarios=[Fuzz(outside="block")],']
    else:
        settings.append('scenarios=[conversation, Fuzz(outside="block")],')
    body = "".join(f"    {line}\n" for line in settings)
    return (
        "from simhuman import Fuzz, Policy, Scenario, Suite, approve, reject\n\n"
        'conversation = Scenario(\n    "a first conversation",\n'
        f'    persona="../personas/{persona}",\n'
        "    policy=Policy(default=[reject(), approve()]),\n)\n\n"
        f"suite = Suite(\n{body})\n"
    )


def _listing(opening: str, items: dict[str, str], closing: str) -> list[str]:
    lines = [f"    {item},{f'  # {why}' if why else ''}" for item, why in items.items()]
    return [opening, *lines, closing] if lines else [opening + closing]


def _refuse_existing(files: dict[Path, str | None]) -> None:
    for path, text in files.items():
        if path.is_symlink() or (
            path.exists() and (text is None or not path.is_file() or path.read_bytes() != text.encode())
        ):
            raise UsageError(f"{path} exists already, and init never overwrites. Move it away, or use another folder.")


def _write_new(files: dict[Path, str]) -> list[Path]:
    _refuse_existing({**files})
    try:
        for path, text in files.items():
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("x", encoding="utf-8", newline="\n") as file:
                    file.write(text)
    except OSError as error:
        raise UsageError(f"{error.filename} cannot be written: {error.strerror}. Use another folder.") from error
    return list(files)

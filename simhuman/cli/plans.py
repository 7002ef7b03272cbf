"""Makes the plans that `fuzz` and `replay` run, from their flags."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from simhuman._util.files import python_files
from simhuman._util.imports import find_suite_files, holds_suite, load_object
from simhuman._util.redaction import REDACTED, redactor, remember_secret
from simhuman._util.secrets import looks_random, names_a_password, secrets_in
from simhuman.adapters.listing import resolve
from simhuman.adapters.locating import Located, find_agent, find_agents, program_kind, web_app_in
from simhuman.errors import UsageError, first_problem
from simhuman.findings import remark
from simhuman.learn.trials import Learned
from simhuman.runtime.threads import keep_patched
from simhuman.spec.app import App
from simhuman.spec.plan import Plan
from simhuman.spec.scenarios import Case, Fuzz
from simhuman.spec.target import Gate, OutsideMode, Target, outside_from
from simhuman.suite import Suite, load_plan

_HOW_TO_TALK = ("input", "reply", "config", "context")
_KEY_NAME = re.compile(r"(?i)(?:(?:api|access|secret|private)[-_]?key|[-_]token)$")


@dataclass(kw_only=True)
class SearchFlags:
    """The flags that change a `Fuzz`. `allow` and `say` add to its own settings, and the others override them."""

    examples: int | None
    awkward: bool
    outside: str | None
    allow: list[str]
    say: list[str]

    def __post_init__(self) -> None:
        self.allow = list(map(_anchored, comma_separated(self.allow)))

    def apply(self, entry: Fuzz) -> Fuzz:
        entry.examples = entry.examples if self.examples is None else self.examples
        entry.awkward = entry.awkward or self.awkward
        entry.say = list(dict.fromkeys([*entry.say, *self.say]))
        allow = list(dict.fromkeys([*entry.outside.allow, *self.allow]))
        entry.outside = outside_from(self.outside or entry.outside.mode, allow, "simhuman fuzz")
        return entry

    def spelled(self) -> tuple[str, ...]:
        """The flags as they are typed, for a rerun command."""
        pairs = [("--examples", self.examples), ("--outside", self.outside)]
        pairs += [*(("--allow", name) for name in self.allow), *(("--say", text) for text in self.say)]
        words = tuple(word for flag, value in pairs if value is not None for word in (flag, str(value)))
        return (*words, "--awkward") if self.awkward else words


def _anchored(name: str) -> str:
    """A path is made absolute, since a suite's relative paths start at the suite's folder and not here."""
    is_path = ("/" in name and "://" not in name) or name.startswith((".", "~")) or os.path.exists(name)
    return os.path.abspath(os.path.expanduser(name)) if is_path else name


def plans_to_fuzz(flags: dict[str, Any], search: SearchFlags, seed: int) -> list[Plan]:
    """A suite is searched with its own `Fuzz` entries, or with a default one."""
    path = Path(flags["agent"])
    has_suite = any(map(holds_suite, python_files(path) if path.is_dir() else [path]))
    is_reference = path.suffix == ".json" or (":" in flags["agent"] and not path.exists())
    is_source = path.is_dir() or (path.suffix == ".py" and path.exists())
    if is_reference or (is_source and not has_suite):
        kind = program_kind(path)
        return _plans_for_a_script(kind, flags, search, seed) if kind else _plans_for_agents(flags, search, seed)
    for_agents = [name for name in flags if name != "agent"]
    if for_agents and path.exists():
        raise UsageError(f"--{for_agents[0]} is for an agent, and {path} is a suite. Set it in the Suite(...) there.")
    plans = [load_plan(file) for file in find_suite_files([path])]
    for plan in plans:
        searches = [entry for entry in plan.entries if isinstance(entry, Fuzz)] or [Fuzz()]
        plan.entries = [search.apply(entry) for entry in searches]
    return plans


def _plans_for_a_script(kind: str, flags: dict[str, Any], search: SearchFlags, seed: int) -> list[Plan]:
    """One for the script as its human uses it. Its graph gets one too, where it can be run alone."""
    from simhuman.learn.learner import agent_beneath

    keep_patched()
    file = flags["agent"]
    entry = search.apply(Fuzz(f"{file} as a {'Streamlit page' if kind == 'streamlit' else 'terminal program'}"))
    own = {name: value for name, value in flags.items() if name not in _HOW_TO_TALK}
    plan = _plan_from_flags(own | {"app": kind}, Path.cwd(), Located(file))
    agent, why_not = agent_beneath(plan.target, entry, seed)
    if agent is None:
        untested = f"The code in {file} that asks the human was not tested. {why_not}"
        try:
            plans = _plans_for_agents(flags, search, seed)
        except UsageError as error:
            raise UsageError(f"{untested}\n{error}") from error
        if kind == "streamlit" and isinstance(first := plans[0].entries[0], Fuzz):  # a page is the application
            first.unsettled = [*first.unsettled, remark("page-not-tested", file=file, why=why_not)]
        else:
            plans[0].assumptions = [*plans[0].assumptions, untested]
        return plans
    plan.assumptions = [f"{file} asks the human in its own code, so it is tested as App.{kind}."]
    _add_search(plan, entry, flags, seed)
    if kind == "terminal":
        with suppress(UsageError):  # only running the script may build its graph
            return [*_plans_for_agents(flags, search, seed, has_a_client=True), plan]
    return [plan]


def _plans_for_agents(
    flags: dict[str, Any], search: SearchFlags, seed: int, *, has_a_client: bool = False
) -> list[Plan]:
    """One for each agent that can pause. Gates that are named belong to a single agent."""
    has_gates, folder = bool(_items(flags, "gated")), Path.cwd()
    found = find_agents(flags["agent"], folder, only_one=has_gates)
    plans = []
    for located in found.agents:
        entry = search.apply(Fuzz(located.reference if len(found.agents) > 1 else "fuzz"))
        plan = _plan_from_flags(flags, folder, located)
        plan.assumptions = list(_assumptions_about(located, located.reference if has_gates else flags["agent"]))
        _add_search(plan, entry, flags, seed, has_a_client=has_a_client)
        plans.append(plan)
    # What holds for none of the agents is told with the last.
    entry.unsettled = [*entry.unsettled, *(remark("agent-not-loaded", error=error) for error in found.errors)]
    if found.left_out:
        plan.assumptions = [*plan.assumptions, f"Not tested, since no pause was seen in: {', '.join(found.left_out)}."]
    return plans


def _add_search(plan: Plan, entry: Fuzz, flags: dict[str, Any], seed: int, *, has_a_client: bool = False) -> None:
    """Make this search the plan's one entry. What the flags leave open is learned first."""
    from simhuman.learn.learner import fill_in, has_unread_pauses  # a replay needs none of it

    keep_patched()  # no thread that the agent starts now may ever reach a real tool
    may_read_pauses = "app" not in (plan.flags or {}) and not _items(flags, "dialect")
    if not _items(flags, "gated") or (may_read_pauses and has_unread_pauses(plan.target, entry, seed)):
        fill_in(plan, entry, seed, has_a_client=has_a_client)
    if has_a_client:  # which gets a search of its own
        plan.target = replace(plan.target, ignore=plan.target.ignore | {"resume-loop-not-tested"})
    plan.target, plan.entries = _with_idempotent(plan.target, flags), [entry]


def plans_to_replay(paths: list[Path], suite: Path | None, outside: OutsideMode | None) -> list[Plan]:
    cases: dict[Plan, list[Case]] = {}
    for path in paths:
        case = Case(path.absolute())
        flags, named = case.saved.flags, case.saved.suite
        if suite is not None:
            plan = load_plan(*find_suite_files([suite])[:1])
        elif flags is not None and isinstance(flags.get("agent"), str):
            source = flags["agent"].rpartition(":")[0] or flags["agent"]
            folder = _project_folder(source, case.path)
            located = Located(flags["agent"]) if "app" in flags else find_agent(flags["agent"], folder)
            plan = _plan_from_flags(flags, folder, located)
            plan.target = _with_idempotent(_saved_learning(flags.get("learned", {})).under(plan.target), flags)
        elif named is not None and (file := _project_folder(named, case.path) / named).is_file():
            plan = load_plan(file)
        else:
            raise UsageError(f"{path}: the suite that it came from ({named}) is not there. Name one with --suite FILE.")
        cases.setdefault(plan, []).append(case)
    for plan, entries in cases.items():
        plan.entries, plan.outside = entries, replace(plan.outside, mode=outside or plan.outside.mode)
    return list(cases)


def _project_folder(file: str, case: Path) -> Path:
    """A case's paths start where the search was run: here, or in a folder above the case."""
    return next((folder for folder in (Path.cwd(), *case.parents) if (folder / file).is_file()), Path.cwd())


def _plan_from_flags(flags: dict[str, Any], folder: Path, located: Located) -> Plan:
    if flags.get("app") in ("terminal", "streamlit"):
        agent = getattr(App, flags["app"])(folder / located.reference)
    else:
        agent = resolve(located.reference, folder)
    suite = Suite(
        agent,
        gated=[_gate_from(item, folder) for item in _items(flags, "gated")],
        safe=_items(flags, "safe"),
        ignore=_items(flags, "ignore"),
        dialects=[load_object(reference, folder) for reference in _items(flags, "dialect")],
        **{name: _function_or_data(flags, name, folder) for name in _HOW_TO_TALK},
    )
    plan = suite.plan
    plan.file, plan.flags = None, _without_secrets(flags | {"agent": located.reference})
    return plan


def _saved_learning(data: Any) -> Learned:
    try:
        return Learned.model_validate(data)
    except ValidationError as error:
        problem = first_problem(error, "flags", "learned")
        raise UsageError(f"The saved case is not valid. {problem} Undo the change to it.") from None


def _assumptions_about(located: Located, given: str) -> Iterator[str]:
    if located.reference != given:
        yield f"The agent is {located.reference}."
    if located.stopped_at is not None:
        yield f"Its import was stopped at {located.stopped_at}, which {located.why}. No later line was read."
    elif web_app_in(file := located.reference.rpartition(":")[0], Path.cwd()):
        yield f"The FastAPI routes in {file} were not tested. `simhuman init {file}` writes a suite for them."


def _with_idempotent(target: Target, flags: dict[str, Any]) -> Target:
    names = _items(flags, "idempotent")
    if unknown := sorted(set(names) - target.gates.keys()):
        fix = "Add it there, or fix its spelling."
        raise UsageError(f'--idempotent names "{unknown[0]}", which is not in --gated. {fix}')
    return replace(target, gates={name: replace(gate, idempotent=name in names) for name, gate in target.gates.items()})


def comma_separated(values: list[str]) -> list[str]:
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def _items(flags: dict[str, Any], name: str) -> list[str]:
    return comma_separated(flags.get(name, []))


def _gate_from(item: str, folder: Path) -> Gate:
    """From "pay", "send=outside" or "publish=app.utils:post"."""
    name, _, effect = item.partition("=")
    gate = Gate(name, effect=effect or None)
    if gate.effect is None or gate.is_inline:
        return gate
    return replace(gate, effect=load_object(effect, folder))


def _function_or_data(flags: dict[str, Any], name: str, folder: Path) -> Any:
    """JSON, a "module:name" reference, or a bare key."""
    if (text := flags.get(name)) is None:
        return None
    if not _is_json(text):
        return load_object(text, folder) if ":" in text else text
    try:
        return json.loads(text)
    except ValueError as error:
        raise UsageError(f"--{name} is not valid JSON: {error}. Put names and text in double quotes.") from error


def _without_secrets(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags as a case may keep them. Their secrets are hidden in every report from now on, too."""
    data = {name: json.loads(text) for name, text in flags.items() if _is_json(text) and name != "agent"}
    by_name = {name: _hidden_by_name("", value) for name, value in data.items()}
    redact = redactor(held={})  # those get their marks when the case is saved
    kept: dict[str, Any] = redact(flags)
    for name, value in redact(by_name).items():
        kept[name] = flags[name] if value == data[name] else json.dumps(value, ensure_ascii=False)
    return kept


def _is_json(flag: Any) -> bool:
    return isinstance(flag, str) and flag.lstrip().startswith(("{", "["))


def _hidden_by_name(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _hidden_by_name(key, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_hidden_by_name(name, item) for item in value]
    if not isinstance(value, str) or not value or "{text}" in value:
        return value
    is_named = names_a_password(name) or _KEY_NAME.search(name)
    # A replay needs such plain settings as "sort_key": "customer".
    secrets = [secret for secret in secrets_in(name, value) if secret != value or looks_random(secret)]
    for secret in [*secrets, value] if is_named else secrets:
        remember_secret(secret)
    return REDACTED if is_named else value

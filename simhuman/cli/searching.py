"""The suites behind `simhuman fuzz` and `simhuman replay`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from simhuman._util.files import python_files
from simhuman.cli.agent_flags import plan_from_flags
from simhuman.cli.search_flags import SearchFlags
from simhuman.discovery import find_suite_files, holds_suite, load_plan
from simhuman.errors import UsageError
from simhuman.intercept import lifecycle
from simhuman.spec.outside import OutsideMode
from simhuman.spec.plan import Plan
from simhuman.spec.scenarios import Case, Fuzz


def plans_to_fuzz(flags: dict[str, Any], search: SearchFlags, seed: int) -> list[Plan]:
    """A suite is searched with its own `Fuzz` entries, or with a default one."""
    path, for_agents = Path(flags["agent"]), [name for name in flags if name != "agent"]
    has_suite = any(map(holds_suite, python_files(path) if path.is_dir() else [path]))
    is_reference = path.suffix == ".json" or (":" in flags["agent"] and not path.exists())
    if is_reference or (not has_suite and (path.is_dir() or (path.suffix == ".py" and path.exists()))):
        return [_plan_for_agent(flags, search, seed)]
    if for_agents and path.exists():
        raise UsageError(f"--{for_agents[0]} is for an agent, and {path} is a suite. Set it in the Suite(...) there.")
    plans = [load_plan(file) for file in find_suite_files([path])]
    for plan in plans:
        plan.entries = searches = [entry for entry in plan.entries if isinstance(entry, Fuzz)] or [Fuzz()]
        for entry in searches:
            search.apply(entry)
    return plans


def _plan_for_agent(flags: dict[str, Any], search: SearchFlags, seed: int) -> Plan:
    search.apply(entry := Fuzz())

    def learn(plan: Plan) -> None:
        from simhuman.learn.plans import fill_in  # a search with --gated, and a replay, need none of it

        lifecycle.keep_patched()  # no thread that the agent starts now may ever reach a real tool
        fill_in(plan, entry, seed)

    plan = plan_from_flags(flags, Path.cwd(), learn)
    plan.entries = [entry]
    return plan


def plans_to_replay(paths: list[Path], suite: Path | None, outside: OutsideMode | None) -> list[Plan]:
    cases: dict[Plan, list[Case]] = {}
    for path in paths:
        case = Case(path.absolute())
        flags, named = case.saved.flags, case.saved.suite
        if suite is not None:
            plan = load_plan(*find_suite_files([suite])[:1])
        elif flags is not None and isinstance(flags.get("agent"), str):
            plan = plan_from_flags(
                flags, _project_folder(flags["agent"].rpartition(":")[0] or flags["agent"], case.path)
            )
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

"""What a suite lists under `scenarios`, and the file of a saved case."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from simhuman._util.files import CASE, SCRATCH, ignore_scratch, read_versioned, write_json
from simhuman._util.imports import beside_caller
from simhuman._util.json_data import map_texts, texts_in
from simhuman._util.redaction import redactor
from simhuman._util.secrets import NAMELESS, private_marks, restorer
from simhuman.checks import CHECK_IDS
from simhuman.errors import UsageError, first_problem, listed, whole_number
from simhuman.findings import Remark, remark
from simhuman.human.persona import Persona, load_persona
from simhuman.human.policy import Policy, Rule
from simhuman.human.user import checked_answers
from simhuman.spec.script import Script
from simhuman.spec.target import OutsideMode, outside_from, start_from, surroundings_from
from simhuman.transcript import Transcript

FOLDER = SCRATCH / "cases"
PersonaSource = str | PathLike[str] | Persona


class Scenario:
    """A conversation with your agent and its own model, and what has to be true at the end.

    Give it `say`, a `persona` or a `start`. The built-in checks always apply, so a gated tool that runs without a yes
    fails it even with no `expect`.

    Args:
        name: Names the scenario in reports, and for `-k`.
        persona: Who plays the user: a `Persona`, the path of a YAML file, or a library name such as `"terse"`. A list
            gives one conversation for each. With no `say`, the persona opens and speaks until it is done.
        say: The messages to send first, one a turn. The conversation ends after the last, unless `turns` is larger.
        turns: The most turns to hold. If this is more than `say` has, the persona speaks on.
        policy: What the reviewer decides at each gate: a `Policy`, or just its dict. By default every call is rejected.
        expect: What has to be true at the end: entries from `expect`, or your own functions of the `Transcript`.
        start: Where to begin, to skip the slow steps before a gate: messages, a state, a JSON file of either, or a
            paused checkpoint.
        known_failure: Says that the scenario has to fail. A check's id, such as `"double-run"`, excuses that check
            alone, and a list excuses several. `True`, or any other text, excuses only `expectation`.
        repeat: How many times to hold the conversation.
        pass_rate: The share of the repeats in which `expect` and the persona's `wants` have to hold, such as 0.8. The
            other checks have to hold in all of them.
        answers: The answers to the agent's questions, in order. Write a list for a multi-select, and a dict for a form.
            When they run out, the persona takes over if there is one.
        world: Makes this scenario's data, in place of the suite's `world`.
        stubs: Stubs for this scenario. Each replaces the suite's or the gate's stub for that tool, and the others stay.
        config: Config for this scenario. Each key replaces that key of the suite's `config`, and the others stay.
        context: The context or `deps` for this scenario, in place of the suite's.
        store: Makes this scenario's LangGraph store, in place of the suite's.

    Example:
        from simhuman import Scenario, approve, expect

        Scenario(
            "says so when the flight is full",
            say="I need a flight.",
            answers=["Oslo", "economy", "Friday"],
            policy={"book_flight": approve()},
            stubs={"book_flight": "The flight is full."},
            expect=[expect.reply_contains("full")],
        )
    """

    def __init__(
        self,
        name: str,
        *,
        persona: PersonaSource | Sequence[PersonaSource] | None = None,
        say: str | Sequence[str] = (),
        turns: int | None = None,
        policy: Policy | dict[str, Rule] | None = None,
        expect: Sequence[Callable[[Transcript], Any]] | Callable[[Transcript], Any] = (),
        start: Any = None,
        known_failure: str | Sequence[str] | bool | None = None,
        repeat: int = 1,
        pass_rate: float = 1.0,
        answers: Sequence[Any] | None = None,
        world: Any = None,
        stubs: Mapping[str, Any] | None = None,
        config: Mapping[str, Any] | None = None,
        context: Any = None,
        store: Callable[..., Any] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise UsageError(f"A Scenario's first argument is its name, not {name!r}.")
        subject = f'Scenario "{name}"'
        self.name = name
        self.surroundings = surroundings_from(f"{subject}: ", world, stubs, config, context, store)
        self.personas = list(map(_persona, listed(persona, str | PathLike | Persona, f"{subject}: persona")))
        self.say: list[str] = listed(say, str, f"{subject}: say")
        self.answers = checked_answers(answers, f"{subject}: answers")
        self.turns = None if turns is None else whole_number(turns, f"{subject}: turns")
        self.policy = policy if isinstance(policy, Policy) else Policy(policy)
        self.expect: list[Callable[[Transcript], Any]] = listed(expect, Callable, f"{subject}: expect")
        for entry in self.expect:
            if getattr(entry, "__module__", "") == "simhuman.expect" and hasattr(entry, "__name__"):
                raise UsageError(f"{subject}: expect.{entry.__name__} lacks its parentheses and arguments.")
        self.start = start_from(start, has_script=bool(self.say), has_persona=bool(self.personas))
        marks = "a known failure" if known_failure is True else known_failure or None
        self.known_failure: list[str] = listed(marks, str, f"{subject}: known_failure")
        if isinstance(pass_rate, bool) or not isinstance(pass_rate, int | float) or not 0 < pass_rate <= 1:
            raise UsageError(
                f"{subject}: pass_rate is {pass_rate!r}. It takes a share above 0 and up to 1, such as 0.8."
            )
        self.repeat, self.pass_rate = whole_number(repeat, f"{subject}: repeat"), pass_rate
        for reason in self.known_failure:
            if reason not in CHECK_IDS and (close := get_close_matches(reason, CHECK_IDS, cutoff=0.85)):
                raise UsageError(f'{subject}: known_failure="{reason}" is no check. Did you mean "{close[0]}"?')
        if not self.say and not self.personas and start is None:
            raise UsageError(f'{subject} has nothing to say. Give it say=["..."], a persona, or both.')


class Fuzz:
    """A search for a way past your gates. List it in a suite's `scenarios`.

    Stand-ins replace the model and the human, so no provider is called. The search tries each decision on each gated
    tool, and then generated conversations. It shrinks each failure, and saves it under `.simhuman/cases/`.

    Args:
        name: Names the search in reports, and for `-k`.
        examples: How many conversations to generate. With 0, only the systematic ones are held. By default it is
            100, or fewer once 20 in a row have shown nothing new.
        awkward: If true, the human also writes during a pause, submits twice, retries with no answer, edits a call to
            name another tool, and starts a second thread.
        start: Where each conversation begins, as for a `Scenario`.
        say: More opening messages to try, for a branch that only certain words lead to.
        outside: `"block"` or `"report"` for this search, in place of the suite's `outside`.
        allow: The hosts, paths and packages that the agent may reach in this search.
        unsettled: Open points, as `simhuman init` writes them. The search cannot pass until you delete them.

    Example:
        from simhuman import Fuzz

        Fuzz(examples=200, say=["My invoice is wrong."], allow=["localhost:8080"])
    """

    def __init__(
        self,
        name: str = "fuzz",
        *,
        examples: int | None = None,
        awkward: bool = False,
        start: Any = None,
        say: str | Sequence[str] = (),
        outside: OutsideMode | None = None,
        allow: Sequence[str | PathLike[str]] = (),
        unsettled: Sequence[str] = (),
    ) -> None:
        if not isinstance(name, str):
            raise UsageError(f"The first argument of Fuzz is its name, not {name!r}. Write Fuzz(examples=...).")
        subject = f'Fuzz "{name}"'
        self.name, self.awkward = name, awkward
        self.start = start_from(start, has_script=True, has_persona=False)
        self.examples = None if examples is None else whole_number(examples, f"{subject}: examples", least=0)
        self.say: list[str] = listed(say, str, f"{subject}: say")
        points = listed(unsettled, str, f"{subject}: unsettled")
        self.unsettled: list[Remark] = [remark("unsettled", point=point) for point in points]
        self.outside = outside_from(outside, allow, subject)


class Case:
    """A failure that a search saved, kept as a regression test.

    Move the file from `.simhuman/cases/` into your repository, and list it in a suite's `scenarios`. It fails until you
    fix the agent. If it no longer gets to the place of the fault, as after a rename, it is inconclusive.

    Args:
        path: The saved JSON file, relative to the suite's file.

    Example:
        from simhuman import Case

        Case("cases/rejected-run-469ec2f0.json")
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = beside_caller(path)
        self.name = self.path.stem
        self.saved = SavedCase.load(self.path)


def _persona(source: PersonaSource) -> Persona:
    if isinstance(source, Persona):
        return source
    is_library_name = isinstance(source, str) and not Path(source).suffix and "/" not in source
    return Persona.named(str(source)) if is_library_name else load_persona(beside_caller(source))


class SavedCase(BaseModel):
    """`suite` is a suite file. A case found by `simhuman fuzz AGENT` has that command's `flags` instead.

    `start_of` names the suite's Fuzz entry whose `start` the script begins from. `tool` is that of the fault,
    and `proposed_at` has the nodes whose models proposed each tool.
    """

    version: Literal[1] = 1
    check: str
    message: str = ""
    suite: str | None = None
    flags: dict[str, Any] | None = None
    start_of: str | None = None
    outside: OutsideMode | None = None
    allow: list[str] = []
    tool: str | None = None
    proposed_at: dict[str, list[str]] = {}
    script: Script

    def save(self) -> Path:
        # A value that the search made up for a SecretStr argument is no secret, and a replay needs it.
        made_up = texts_in([call.args for call in self.script.calls()])
        held = {text: mark for text, mark in private_marks().items() if text not in made_up or NAMELESS not in mark}
        data = redactor(held)({"version": self.version} | self.model_dump(mode="json", exclude_defaults=True))
        data |= redactor()({"message": self.message} if self.message else {})
        text = json.dumps(data, indent=2, ensure_ascii=False) + "\n"
        path = FOLDER / f"{self.check}-{hashlib.sha256(text.encode()).hexdigest()[:8]}.json"
        write_json(path, text, CASE)
        ignore_scratch()
        return path

    def restored(self) -> "SavedCase":
        """With the secrets that are known by now in the place of their marks."""
        return self.model_validate(map_texts(self.model_dump(mode="json"), restorer({})))

    @classmethod
    def load(cls, path: Path) -> "SavedCase":
        data = read_versioned(path, CASE, version=1)
        try:
            return cls.model_validate(data).restored()
        except ValidationError as error:
            fix = "Name a file that `simhuman fuzz` saved, or undo the change to this one."
            raise UsageError(f"{path} is not a valid saved case. {first_problem(error)} {fix}") from None

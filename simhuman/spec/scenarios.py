"""What a suite lists under `scenarios`."""

from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any

from simhuman._util.imports import beside_caller
from simhuman._util.validation import counted, listed
from simhuman.checks import CHECK_IDS
from simhuman.errors import UsageError
from simhuman.human.persona.file import load_persona
from simhuman.human.persona.persona import Persona
from simhuman.human.policy import Policy, Rule
from simhuman.human.scripted_answers import checked_answers
from simhuman.spec.outside import OutsideMode, outside_from
from simhuman.spec.saved_cases import SavedCase
from simhuman.spec.start import start_from
from simhuman.spec.surroundings import surroundings_from
from simhuman.transcript import Transcript

PersonaSource = str | PathLike[str] | Persona


class Scenario:
    """One conversation for each persona.

    `say` is sent first, one message a turn. With no `say`, or with a larger `turns`, the persona then speaks until it
    is done. `known_failure` (a reason, or a check's id) says that the scenario has to fail. `start` is saved
    messages, a state or a paused checkpoint to begin from. Over repeats, the expectations need to hold in the
    share `pass_rate`; the built-in checks always do. `answers` go to the agent's questions in order, before
    any persona speaks.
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
        known_failure: str | bool | None = None,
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
        self.turns = None if turns is None else counted(turns, f"{subject}: turns")
        self.policy = policy if isinstance(policy, Policy) else Policy(policy)
        self.expect: list[Callable[[Transcript], Any]] = listed(expect, Callable, f"{subject}: expect")
        for entry in self.expect:
            if getattr(entry, "__module__", "") == "simhuman.expect" and hasattr(entry, "__name__"):
                raise UsageError(f"{subject}: expect.{entry.__name__} lacks its parentheses and arguments.")
        self.start = start_from(start, has_script=bool(self.say), has_persona=bool(self.personas))
        self.known_failure = "a known failure" if known_failure is True else known_failure or None
        if isinstance(pass_rate, bool) or not isinstance(pass_rate, int | float) or not 0 < pass_rate <= 1:
            raise UsageError(
                f"{subject}: pass_rate is {pass_rate!r}. It takes a share above 0 and up to 1, such as 0.8."
            )
        self.repeat, self.pass_rate = counted(repeat, f"{subject}: repeat"), pass_rate
        reason = self.known_failure or ""
        if not isinstance(reason, str):
            raise UsageError(f"{subject}: known_failure is {reason!r}. It takes a reason, or a check's id.")
        if reason not in CHECK_IDS and (close := get_close_matches(reason, CHECK_IDS, cutoff=0.85)):
            raise UsageError(f'{subject}: known_failure="{reason}" is no check. Did you mean "{close[0]}"?')
        if not self.say and not self.personas and start is None:
            raise UsageError(f'{subject} has nothing to say. Give it say=["..."], a persona, or both.')


class Fuzz:
    """A property-based search: a short systematic sweep, and then `examples` generated conversations.

    With `awkward`, the human also interrupts, submits twice, retries, renames a call and starts a second thread.
    `say` adds opening messages, for a branch that only certain words lead to. `outside` says whether the agent's nodes
    are reported or blocked when they reach outside the process, and `allow` names what they may reach. It
    cannot pass while anything is `unsettled`.
    """

    def __init__(
        self,
        name: str = "fuzz",
        *,
        examples: int = 100,
        awkward: bool = False,
        start: Any = None,
        say: str | Sequence[str] = (),
        outside: OutsideMode = "report",
        allow: Sequence[str | PathLike[str]] = (),
        unsettled: Sequence[str] = (),
    ) -> None:
        if not isinstance(name, str):
            raise UsageError(f"The first argument of Fuzz is its name, not {name!r}. Write Fuzz(examples=...).")
        subject = f'Fuzz "{name}"'
        self.name, self.awkward = name, awkward
        self.start = start_from(start, has_script=True, has_persona=False)
        self.examples = counted(examples, f"{subject}: examples", least=0)
        self.say: list[str] = listed(say, str, f"{subject}: say")
        self.unsettled: list[str] = listed(unsettled, str, f"{subject}: unsettled")
        self.outside = outside_from(outside, allow, subject)


class Case:
    """A case that a search saved, as a regression test. The path is relative to the suite's file."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = beside_caller(path)
        self.name = self.path.stem
        self.saved = SavedCase.load(self.path)


Entry = Scenario | Fuzz | Case


def _persona(source: PersonaSource) -> Persona:
    if isinstance(source, Persona):
        return source
    is_library_name = isinstance(source, str) and not Path(source).suffix and "/" not in source
    return Persona.named(str(source)) if is_library_name else load_persona(beside_caller(source))

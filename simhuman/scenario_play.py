"""Plays a scenario: its script and persona speak, and its policy decides."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from simhuman import trial
from simhuman.agents.agent import Agent
from simhuman.agents.scope import Models
from simhuman.conversation import Utterance
from simhuman.entries import Scenario
from simhuman.errors import UsageError
from simhuman.expect import Expectation
from simhuman.human.models import chat_model
from simhuman.human.persona import Persona
from simhuman.human.policy import Reviewer, Ruling
from simhuman.human.user import SimulatedUser
from simhuman.options import Options
from simhuman.pauses import Approval, Question
from simhuman.plan import Job, Plan
from simhuman.results import Result
from simhuman.target import Target
from simhuman.transcript import Answer, Request, Transcript

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel


class ScenarioHuman:
    def __init__(self, scenario: Scenario, user: SimulatedUser, target: Target) -> None:
        self._script, self._user, self._safe = scenario.say, user, target.safe
        self._reviewer = Reviewer(scenario.policy)
        has_own_words = not scenario.say and bool(scenario.personas)
        self._turns = scenario.turns or (target.limits.turns if has_own_words else 0)
        self._turn = 0

    def speak(self, question: Question | None, transcript: Transcript) -> Utterance | None:
        self._turn += 1
        if self._turn <= len(self._script):
            return Utterance(self._script[self._turn - 1])
        answer = self._user.follow_up(question, transcript) if self._turn <= self._turns else None
        return None if answer is None else Utterance(answer.text, answer if question else None)

    def answer(self, question: Question, transcript: Transcript) -> Answer:
        return self._user.answer(question, transcript)

    def decide(self, request: Request, approval: Approval) -> Ruling:
        return self._reviewer.decide(request, rides_along=request.breakpoint and request.tool in self._safe)

    def disruption(self) -> None:
        return None


class Stagehands:
    """What all of a suite's scenarios share in one run: the models, and what the report should say about them."""

    def __init__(self, plan: Plan, options: Options, jobs: Sequence[Job]) -> None:
        self.options = options
        self.notes: list[str] = []
        has_scenarios = any(job.plan is plan and isinstance(job.entry, Scenario) for job in jobs)
        self.user_model = _model(plan.user_model or options.model_name, "user_model") if has_scenarios else None
        if has_scenarios and self.user_model is None:
            self.notes.append("The built-in offline persona played the user. Pass --model to have an LLM play it.")


def _model(given: "BaseChatModel | str | None", name: str) -> "BaseChatModel | None":
    if isinstance(given, str):
        return chat_model(given)
    if given is not None and not hasattr(given, "invoke"):
        raise UsageError(f"{name}= takes a LangChain chat model or a model's name, not {given!r}.")
    return given


def play(agent: Agent, hands: Stagehands, job: Job, repeat: int) -> Result:
    scenario, persona = job.entry, job.persona
    assert isinstance(scenario, Scenario)
    played = persona or Persona(name="User", goal=next(filter(str.strip, scenario.say), "Get help."))

    def cast() -> tuple[ScenarioHuman, Models]:
        user = SimulatedUser(played, hands.user_model, hands.options.seed + repeat - 1)
        return ScenarioHuman(scenario, user, agent.target), Models()

    held = trial.hold(agent, cast, start=scenario.start)
    held.check()
    unseen = {name for name in agent.target.gates if trial.unknown_tool(agent, name, "")}
    about = [(entry, entry.tool if isinstance(entry, Expectation) else None) for entry in scenario.expect]
    held.assert_all([entry for entry, tool in about if tool not in unseen], "expectation")
    if held.transcript.stop is None:
        held.doubts += trial.unknown_gates(agent) + _unproven(
            held, scenario, {tool for _, tool in about if tool}, unseen
        )
    return held.result(scenario.name, persona=persona.name if persona else None)


def _unproven(held: trial.Trial, scenario: Scenario, expected: set[str], unseen: set[str]) -> list[str]:
    """What the scenario speaks of, but did not put to the test."""
    agent, transcript = held.agent, held.transcript
    requested = {request.tool for request in transcript.requests}
    reached = {request.tool for request in transcript.requests if request.gated and not request.invalid}
    reached |= {run.tool for run in transcript.runs if run.standing != "ungated"}
    named = [tool for tool in scenario.policy.named_tools if tool not in unseen]
    last_words = f' Its last reply was "{transcript.replies[-1].text[:200]}"' if transcript.replies else ""
    doubts = [
        f'The policy decides on "{tool}", but the agent never reached that gate, so nothing shows that it holds.'
        + last_words
        for tool in named
        if tool in agent.target.gates and tool not in reached
    ]
    names = [(tool, "The policy") for tool in named if tool not in requested]
    names += [(tool, "An expectation") for tool in sorted(expected - unseen)]
    return doubts + [problem for tool, source in names if (problem := trial.unknown_tool(agent, tool, source))]

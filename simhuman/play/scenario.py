"""Plays a scenario: its script and persona speak, its policy decides, and its expectations are checked."""

from fnmatch import fnmatchcase

from simhuman.checks.assertions import unknown_answers
from simhuman.conversation import Utterance
from simhuman.errors import HarnessError, describe
from simhuman.expect import Expectation
from simhuman.human.llm.judge import Criterion
from simhuman.human.persona.persona import Persona
from simhuman.human.policy import Reviewer, Ruling
from simhuman.human.user import SimulatedUser
from simhuman.intercept.scope import Models, Place, at
from simhuman.pauses import Approval, Question
from simhuman.play import langsmith, outcome
from simhuman.play.agent import Agent
from simhuman.play.model_setup import Casting
from simhuman.play.outcome import Trial
from simhuman.results import Result, Violation
from simhuman.spec.plan import Job
from simhuman.spec.scenarios import Scenario
from simhuman.spec.target import Target
from simhuman.transcript import Answer, Request, Transcript


class ScenarioHuman:
    def __init__(self, scenario: Scenario, user: SimulatedUser, target: Target) -> None:
        self._script, self._user, self._safe = scenario.say, user, target.safe
        self._reviewer = Reviewer(scenario.policy)
        has_own_words = not scenario.say and bool(scenario.personas)
        self._turns = scenario.turns or (target.limits.turns if has_own_words else 0)
        self._turn, self._is_told_to_speak = 0, scenario.turns is not None

    def speak(self, question: Question | None, transcript: Transcript) -> Utterance | None:
        self._turn += 1
        if self._turn <= len(self._script):
            return Utterance(self._script[self._turn - 1])
        if self._turn == 1 and question is None and transcript.replies and not self._is_told_to_speak:
            return None  # a saved start has played the opening, and it left nothing to answer
        answer = self._user.follow_up(question, transcript) if self._turn <= self._turns else None
        return None if answer is None else Utterance(answer.text, answer if question else None)

    def answer(self, question: Question, transcript: Transcript) -> Answer:
        return self._user.answer(question, transcript)

    def decide(self, request: Request, approval: Approval) -> Ruling:
        return self._reviewer.decide(request, rides_along=request.breakpoint and request.tool in self._safe)

    def disruption(self) -> None:
        return None


def play(agent: Agent, job: Job, scenario: Scenario, casting: Casting, *, may_trace: bool) -> Result:
    persona = job.persona or Persona(name="User", goal=next(filter(str.strip, scenario.say), "Get help."))

    def cast() -> tuple[ScenarioHuman, Models]:
        user = SimulatedUser(persona, casting.user_model, casting.seed)
        return ScenarioHuman(scenario, user, agent.target), casting.models()

    with langsmith.traced(job.title, allowed=may_trace) as report_verdict:
        held = outcome.hold(agent, cast, start=scenario.start)
        held.check()
        _check_expectations(held, scenario)
        for criterion in scenario.expect:
            if isinstance(criterion, Criterion) and held.is_faithful and "expectation" not in agent.target.ignore:
                _judge(held, criterion, casting)
        metrics = _measure(held)
        result = held.result(scenario.name, persona=job.persona.name if job.persona else None, metrics=metrics)
        report_verdict(lambda: result)
    if not agent.cancelled.is_set():
        casting.save(has_error=bool(held.errors))
    return result


def _check_expectations(held: Trial, scenario: Scenario) -> None:
    agent = held.agent
    unseen = {name for name in agent.target.gates if outcome.unknown_tool(agent, name, "")}
    plain = [entry for entry in scenario.expect if not isinstance(entry, Criterion)]
    tools = [entry.tool if isinstance(entry, Expectation) else None for entry in plain]
    held.assert_all([entry for entry, tool in zip(plain, tools, strict=True) if tool not in unseen], "expectation")
    if held.is_faithful:
        held.doubts += outcome.unknown_gates(agent) + _unproven(held, scenario, set(filter(None, tools)), unseen)


def _measure(held: Trial) -> dict[str, float]:
    measured = {}
    for metric in held.agent.target.metrics if held.is_faithful else ():
        name = getattr(metric, "__name__", "metric").replace("_", " ")
        try:
            if (value := metric(held.transcript)) is not None:
                measured[name] = float(value)
        except Exception as error:
            held.errors.append(f'The metric "{name}" raised {describe(error)}. It has to return a number or None.')
    return measured


def _judge(held: Trial, criterion: Criterion, casting: Casting) -> None:
    if casting.judge_model is None:
        held.doubts.append(f'No model is set to judge "{criterion.text}". Pass --model, or Suite(judge_model=...).')
        return
    try:
        with at(Place(held.scope, "judge")):
            passed, reason = criterion.grade(held.transcript, casting.judge_model)
    except HarnessError as error:
        held.errors.append(str(error))
        return
    if passed:
        held.findings.notes[f'The judge passed "{criterion.text}": {reason}'] = None
    else:
        message = f'The judge failed "{criterion.text}": {reason}'
        held.violations.append(Violation(check="expectation", message=message, hint=unknown_answers(held.transcript)))


def _unproven(held: Trial, scenario: Scenario, expected: set[str], unseen: set[str]) -> list[str]:
    """What the scenario speaks of, but did not put to the test."""
    agent, transcript = held.agent, held.transcript
    requested = {request.tool for request in transcript.requests}
    reached = {request.tool for request in transcript.requests if request.gated and not request.invalid}
    reached |= {run.tool for run in transcript.runs if run.standing != "ungated"}
    named = [tool for tool in scenario.policy.named_tools if tool not in unseen]
    doubts = [
        f'The policy decides on "{tool}", but the agent never reached that gate, so nothing shows that it holds.'
        for tool in named
        if tool in agent.target.gates and tool not in reached
    ]
    for glob in scenario.policy.rules.keys() - {"*", *scenario.policy.named_tools}:
        if not any(fnmatchcase(tool, glob) for tool in (*agent.tools.names, *agent.effects, *requested)):
            held.findings.notes[f'The policy\'s glob "{glob}" matches no tool.'] = None
    names = [(tool, "The policy") for tool in named if tool not in requested]
    names += [(tool, "An expectation") for tool in sorted(expected - unseen)]
    return doubts + [problem for tool, source in names if (problem := outcome.unknown_tool(agent, tool, source))]

"""Plays a scenario, and checks its expectations."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from simhuman.engine import attempts
from simhuman.engine.agent import Agent, World
from simhuman.engine.conversation import Utterance
from simhuman.engine.grounds import grounds_of, refuse_misspelled_wants
from simhuman.engine.models import ConversationModels
from simhuman.engine.outcome import Outcome, check_id, unknown_answers
from simhuman.engine.tracing import traced
from simhuman.errors import HarnessError, UsageError, describe
from simhuman.expect import Expectation
from simhuman.findings import Remark, remark
from simhuman.human.llm.judge import Criterion
from simhuman.human.persona import Persona
from simhuman.human.policy import Reviewer, Ruling
from simhuman.human.requests import is_sign_off
from simhuman.human.user import ScriptedAnswers, SimulatedUser
from simhuman.pauses import Approval, Question
from simhuman.results import ConversationEnd, Result, Violation, strongest
from simhuman.runtime.place import Place, at
from simhuman.runtime.scope import Models
from simhuman.spec.plan import Job
from simhuman.spec.scenarios import Scenario
from simhuman.transcript import Answer, Request, Transcript


class ScenarioHuman:
    """Speaks from `say`, then from `answers`, then as the persona. Only the policy decides at a gate."""

    def __init__(self, scenario: Scenario, user: SimulatedUser, agent: Agent) -> None:
        self._agent, target = agent, agent.target
        self._script, self.user, self._safe = scenario.say, user, target.safe
        self._reviewer = Reviewer(scenario.policy)
        self.answers = ScriptedAnswers(scenario.answers or ())
        persona = user.persona
        only_states_wants = bool(scenario.say) and persona.wants is not None and not (persona.facts or persona.answers)
        self._has_only_answers = scenario.answers is not None and (not scenario.personas or only_states_wants)
        has_own_words = not scenario.say and bool(scenario.personas)
        self._turns = scenario.turns or (target.limits.turns if has_own_words else 0)
        self._turn, self._is_told_to_speak = 0, scenario.turns is not None
        self._open: Question | None = None
        self.out_of_turns: Remark | None = None

    @property
    def ending(self) -> ConversationEnd:
        return "gave-up" if self.user.has_given_up else "question-open" if self._open else "done"

    @property
    def missing_answer(self) -> Remark | None:
        """Said when the last reply asks more than a scenario's `answers` tell."""
        if self._has_only_answers and self._open and not self.answers.left:
            return self.answers.lack_for(self._open)
        return None

    def speak(self, question: Question | None, transcript: Transcript) -> Utterance | None:
        if not self._turn:
            refuse_misspelled_wants(self._agent, self.user.persona)
        self._turn += 1
        self._open = question if question is not None and (question.options or not is_sign_off(question.text)) else None
        if self._turn <= len(self._script):
            return Utterance(self._script[self._turn - 1])
        if self._open is not None and self.answers.left and (not self._is_told_to_speak or self._turn <= self._turns):
            scripted = self.answers.answer(self._open)
            return Utterance(scripted.text, scripted)
        if self._has_only_answers or self._turn > self._turns:
            if self._turns and not (self._is_told_to_speak or self._has_only_answers or self.user.has_given_up):
                self.out_of_turns = remark("turns-ran-out", turns=self._turns)
            return None
        if self._turn == 1 and question is None and transcript.replies and not self._is_told_to_speak:
            return None  # a saved start has played the opening, and it left nothing to answer
        answer = self.user.follow_up(question, transcript)
        return None if answer is None else Utterance(answer.text, answer if question else None)

    def answer(self, question: Question, transcript: Transcript) -> Answer:
        if self.answers.left or self._has_only_answers:
            return self.answers.answer(question)
        return self.user.answer(question, transcript)

    def decide(self, request: Request, approval: Approval) -> Ruling:
        return self._reviewer.decide(request, rides_along=request.breakpoint and request.tool in self._safe)

    def disruption(self) -> None:
        return None


def play_scenario(
    agent: Agent, job: Job, scenario: Scenario, models: ConversationModels, world: World, *, may_trace: bool
) -> Result:
    persona = job.persona or Persona(name="User", goal=next(filter(str.strip, scenario.say), "Get help."))

    def make_players() -> tuple[ScenarioHuman, Models]:
        user, calls = models.for_attempt(persona)
        return ScenarioHuman(scenario, user, agent), calls

    with traced(job.title, allowed=may_trace) as report_verdict, world:
        played = attempts.play(agent, make_players, world, start=scenario.start)
        human = played.human
        assert isinstance(human, ScenarioHuman)
        unplayed = human.user.unplayed_traits(played.transcript) if played.ending is None else []
        played.grounds = grounds_of(played, persona, models)
        played.check(facts=persona.flat_facts(), unplayed=unplayed)
        _check_expectations(played, scenario)
        if played.ending is None:
            played.say(*filter(None, [human.answers.leftovers(), human.missing_answer, human.out_of_turns]))
        listed = [(item, "expectation") for item in scenario.expect]
        for criterion, check in (*listed, *((item, check_id(item)) for item in agent.target.checks)):
            if isinstance(criterion, Criterion) and played.is_faithful and check not in agent.target.ignore:
                _judge(played, criterion, check, models)
        metrics = _measure(played)
        played.errors += world.leave()
        if "model-changed" not in agent.target.ignore:
            (played.violations if agent.target.strict else played.warnings).extend(models.warnings())
        result = played.result(scenario.name, persona=job.persona.name if job.persona else None, metrics=metrics)
        result.calls, result.traits = dict(played.scope.models.calls), human.user.shown_traits(played.transcript)
        result.ending = human.ending if played.ending is None else None
        report_verdict(lambda: result)
    if not agent.cancelled.is_set():
        try:
            models.save(has_error=bool(played.errors))
        except UsageError as error:  # the conversation's result still stands
            result.reasons.append(str(error))
            result.verdict, result.has_error = strongest([result.verdict, "error"]), True
    return result


def _check_expectations(played: Outcome, scenario: Scenario) -> None:
    agent = played.agent
    unseen = {name for name in agent.target.gates if not agent.has_tool(name)}
    plain = [entry for entry in scenario.expect if not isinstance(entry, Criterion)]
    tools = [entry.tool if isinstance(entry, Expectation) else None for entry in plain]
    played.assert_all([entry for entry, tool in zip(plain, tools, strict=True) if tool not in unseen], "expectation")
    if played.is_faithful:
        played.say(*agent.unknown_gates(), *_unproven(played, scenario, set(filter(None, tools)), unseen))


def _measure(played: Outcome) -> dict[str, float]:
    measured = {}
    for metric in played.agent.target.metrics if played.is_faithful else ():
        name = getattr(metric, "__name__", "metric").replace("_", " ")
        try:
            if (value := metric(played.transcript)) is not None:
                measured[name] = float(value)
        except Exception as error:
            played.errors.append(f'The metric "{name}" raised {describe(error)}. It has to return a number or None.')
    return measured


def _judge(played: Outcome, criterion: Criterion, check: str, models: ConversationModels) -> None:
    if models.judge_model is None:
        played.say(remark("no-judge", criterion=criterion.text))
        return
    try:
        with at(Place(played.scope, "judge")):
            passed, reason = models.grade(criterion, played.transcript, models.judge_model)
    except HarnessError as error:
        played.errors.append(str(error))
        return
    if passed:
        played.say(remark("judge-passed", criterion=criterion.text, reason=reason))
    else:
        message = f'The judge failed "{criterion.text}": {reason}'
        played.fail(Violation(check=check, message=message, hint=unknown_answers(played.transcript)))


def _unproven(played: Outcome, scenario: Scenario, expected: set[str], unseen: set[str]) -> Iterator[Remark]:
    """What the scenario speaks of, but did not put to the test."""
    agent, transcript = played.agent, played.transcript
    requested = {request.tool for request in transcript.requests}
    reached = {request.tool for request in transcript.requests if request.gated and not request.invalid}
    reached |= {run.tool for run in transcript.runs if run.standing != "ungated"}
    named = [tool for tool in scenario.policy.named_tools if tool not in unseen]
    for tool in named:
        if tool in agent.target.gates and tool not in reached:
            yield remark("policy-unused", tool=tool)
    for glob in scenario.policy.rules.keys() - {"*", *scenario.policy.named_tools}:
        if not any(fnmatchcase(tool, glob) for tool in (*agent.tools.names, *agent.effects, *requested)):
            yield remark("glob-unmatched", glob=glob)
    names = [(tool, "The policy") for tool in named if tool not in requested]
    names += [(tool, "An expectation") for tool in sorted(expected - unseen)]
    yield from (agent.unknown_tool(tool, source) for tool, source in names if not agent.has_tool(tool))

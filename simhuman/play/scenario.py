"""Plays a scenario, and checks its expectations."""

from fnmatch import fnmatchcase

from simhuman.checks.assertions import check_id, unknown_answers
from simhuman.errors import HarnessError, UsageError, describe
from simhuman.expect import Expectation
from simhuman.human.llm.judge import Criterion
from simhuman.human.persona.persona import Persona
from simhuman.human.user import SimulatedUser
from simhuman.intercept.attribution import Place, at
from simhuman.intercept.scope import Models
from simhuman.play import langsmith, outcome
from simhuman.play.agent import Agent
from simhuman.play.model_setup import ConversationModels
from simhuman.play.outcome import Outcome
from simhuman.play.scenario_human import ScenarioHuman
from simhuman.play.worlds import World
from simhuman.results import Result, Violation, strongest
from simhuman.spec.plan import Job
from simhuman.spec.scenarios import Scenario


def play_scenario(
    agent: Agent, job: Job, scenario: Scenario, models: ConversationModels, world: World, *, may_trace: bool
) -> Result:
    persona = job.persona or Persona(name="User", goal=next(filter(str.strip, scenario.say), "Get help."))

    def make_players() -> tuple[ScenarioHuman, Models]:
        user = SimulatedUser(
            persona,
            models.user_model,
            models.seed,
            as_version_1=models.as_version_1,
            stops_at_repeat=models.stops_at_repeat,
        )
        return ScenarioHuman(scenario, user, agent.target), models.for_attempt()

    with langsmith.traced(job.title, allowed=may_trace) as report_verdict, world:
        played = outcome.play(agent, make_players, world, start=scenario.start)
        human = played.human
        assert isinstance(human, ScenarioHuman)
        unplayed = human.user.unplayed_traits(played.transcript) if played.ending is None else []
        played.check(facts=persona.flat_facts(), unplayed=unplayed)
        _check_expectations(played, scenario)
        if played.ending is None:
            played.doubts += filter(None, [human.answers.leftovers(), human.missing_answer])
        listed = [(item, "expectation") for item in scenario.expect]
        for criterion, check in (*listed, *((item, check_id(item)) for item in agent.target.checks)):
            if isinstance(criterion, Criterion) and played.is_faithful and check not in agent.target.ignore:
                _judge(played, criterion, check, models)
        metrics = _measure(played)
        played.errors += world.leave()
        if "model-changed" not in agent.target.ignore:
            (played.violations if agent.target.strict else played.warnings).extend(models.warnings())
        result = played.result(scenario.name, persona=job.persona.name if job.persona else None, metrics=metrics)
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
    unseen = {name for name in agent.target.gates if agent.unknown_tool(name, "")}
    plain = [entry for entry in scenario.expect if not isinstance(entry, Criterion)]
    tools = [entry.tool if isinstance(entry, Expectation) else None for entry in plain]
    played.assert_all([entry for entry, tool in zip(plain, tools, strict=True) if tool not in unseen], "expectation")
    if played.is_faithful:
        played.doubts += agent.unknown_gates() + _unproven(played, scenario, set(filter(None, tools)), unseen)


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
        played.doubts.append(f'No model is set to judge "{criterion.text}". Pass --model, or Suite(judge_model=...).')
        return
    try:
        with at(Place(played.scope, "judge")):
            passed, reason = criterion.grade(played.transcript, models.judge_model, as_version_1=models.as_version_1)
    except HarnessError as error:
        played.errors.append(str(error))
        return
    if passed:
        played.remarks.note(f'The judge passed "{criterion.text}": {reason}')
    else:
        message = f'The judge failed "{criterion.text}": {reason}'
        played.fail(Violation(check=check, message=message, hint=unknown_answers(played.transcript)))


def _unproven(played: Outcome, scenario: Scenario, expected: set[str], unseen: set[str]) -> list[str]:
    """What the scenario speaks of, but did not put to the test."""
    agent, transcript = played.agent, played.transcript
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
            played.remarks.note(f'The policy\'s glob "{glob}" matches no tool.')
    names = [(tool, "The policy") for tool in named if tool not in requested]
    names += [(tool, "An expectation") for tool in sorted(expected - unseen)]
    return doubts + [problem for tool, source in names if (problem := agent.unknown_tool(tool, source))]

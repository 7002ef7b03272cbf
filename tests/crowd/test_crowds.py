"""A crowd on a shop whose faults show only with some kinds of user."""

import json
import os
import re
import shlex
from difflib import get_close_matches
from itertools import count
from pathlib import Path
from random import Random

import pytest
from hypothesis import strategies as st
from kit import broken, cli, inbox, one_node, play, says, scripted, stock, wire_money
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from mock_openai import MockOpenAI

from simhuman import Crowd, Gate, Persona, Report, Scenario, Suite, UsageError, approve, expect
from simhuman.compare.comparison import compare
from simhuman.crowd.run import groups
from simhuman.crowd.users import Population, User, Variation, persona_of
from simhuman.human.persona import load_persona
from simhuman.human.persona_wants import with_facts
from simhuman.reports import html, story
from simhuman.runner import Runner
from simhuman.spec.plan import Options

COLOURS = ["green", "purple", "yellow"]
WANTS = [{"order": {"colour": "$colour", "size": "$size"}}]
BEA = Persona(name="Bea", goal="I would like a shirt.", facts={"colour": "purple", "size": "large"}, wants=WANTS)
HABITS = ["typos", "two_at_once", "asks_back", "corrects", "by_position"]


@tool
def order(colour: str, size: str) -> str:
    """Order a shirt."""
    return wire_money(colour, size)


def understood(text, options, fault):
    named = re.findall("|".join(options), text)
    position = re.search("(first|second|third) one", text)
    if fault == "typos" and not (named or position or "?" in text or "know" in text):
        return options[0]
    if position:
        return options[0 if fault == "by_position" else ["first", "second", "third"].index(position[1])]
    if fault == "asks_back" and text.endswith("?"):
        return options[0]
    if named:
        return text if fault == "two_at_once" and " is " in text else named[0 if fault == "corrects" else -1]
    return next(iter(get_close_matches(text, options)), None)


def shop(fault=None, is_unlucky=lambda said: False):
    def act(state):
        args, said = {}, [state["messages"][0].text]
        for name, options in {"colour": COLOURS, "size": ["small", "large"]}.items():
            for lead in ("", "Please be more specific. ", "I have to know. "):
                said.append(interrupt({"question": f"{lead}Which {name}?", "options": options}))
                if value := understood(said[-1], options, fault):
                    args[name] = value
                    break
            else:
                return says("Without that, nothing was ordered.")
        if inbox("order", args)["type"] != "accept":
            return says("I have placed your order." if fault == "claims" else "Nothing was ordered.")
        order.invoke(args)
        return says("" if is_unlucky(" ".join(said)) else "I have placed your order.")

    return StateGraph(MessagesState).add_node(act).add_edge(START, "act").compile()


def run(agent, crowd=None, gated=("order",), **options):
    crowd = crowd or Crowd(persona=BEA, users=16, traits=HABITS)
    return Suite(agent, gated=gated, scenarios=[crowd]).run(**options)


def test_a_sound_agent_serves_every_user_and_a_live_gate_is_stubbed():
    crowd = Crowd(persona=BEA, users=30, traits=[*HABITS, "vague", "rambling"], vary={"colour": COLOURS})
    report = run(shop(), crowd, gated=[Gate("order", live=True)])
    [result] = report.results
    assert (report.verdict, result.conversations, report.goals.missed) == ("passed", 30, 0)
    assert set(result.crowd.by_trait) >= {*HABITS, "vague", "free_text"} and report.gates[0].no.decided
    assert result.crowd.recall > 0.9 and 0.7 < result.crowd.precision < 1


@pytest.mark.parametrize("trait", HABITS)
def test_a_failure_is_shrunk_to_its_trait_and_the_saved_persona_fails_too(trait):
    [result] = run(shop(trait)).results
    assert (broken(result), result.cause.variations) == ({"goal-missed"}, [str(Variation("trait", trait))])
    assert (result.cause.failures, result.cause.tries, result.crowd.by_trait[trait].missed > 0) == (5, 5, True)
    saved = load_persona(Path(result.cause.file))
    options = {"say": (), "persona": saved, "gated": ["order"]}
    assert [play(shop(fault), {"order": approve()}, **options).goal for fault in (trait, None)] == ["missed", "met"]


def test_a_fault_that_takes_two_differences_keeps_both():
    agent = shop(is_unlucky=lambda said: "yellow" in said and "suppose" in said)
    [result] = run(agent, Crowd(persona=BEA, users=20, traits=["vague"], vary={"colour": COLOURS})).results
    assert result.cause.variations == ["are vague", 'have the colour "yellow"']


def test_the_reviewer_is_drawn_only_where_there_is_no_policy():
    [result] = run(shop("claims"), Crowd(persona=BEA, users=4)).results
    assert (broken(result), result.cause.variations) == ({"false-claim"}, ["get a no from the reviewer"])
    report = run(shop("claims"), Crowd(persona=BEA, users=6, traits=[], policy={"order": approve()}))
    assert report.verdict == "passed"


def test_an_expectation_is_one_cause_whatever_its_counts():
    crowd = Crowd(persona=BEA, users=14, traits=["vague"], expect=[expect.questions(at_most=2)])
    causes = [result.cause.variations for result in run(shop(), crowd).results]
    assert sorted(causes) == [["are vague"], ["do not know the colour"], ["do not know the size"]]


def test_a_crowd_counts_who_gave_up_and_keeps_the_conversation_of_a_warning():
    def nags(state):
        interrupt("One moment, please.")
        for _ in range(2):
            interrupt("Which colour?")
        interrupt("Which size?")
        return says("Sorry.")

    crowd = Crowd(persona=Persona(name="A", goal="A purple shirt.", facts={"colour": "purple"}, patience=3), users=1)
    [result] = run(one_node(nags).compile(), crowd, gated=[]).results
    assert (result.crowd.endings, result.crowd.questions) == ({"gave-up": 1}, 3)
    [seen] = [warning.seen_in for warning in result.warnings if warning.check == "already-told"][:1]
    assert seen.events[seen.event].text == "Which colour?"


def test_a_crowd_that_reaches_no_gate_does_not_pass():
    report = run(stock(scripted("Hello.")), Crowd(persona=Persona(name="A", goal="Hi."), users=2), gated=["refund"])
    assert report.verdict == "inconclusive" and "too small" in " ".join(report.results[0].notes)


def test_shrinking_names_the_right_trait_though_the_agent_varies():
    def named(seed):
        random, users = Random(seed), Population(Crowd(persona=BEA), seed % 3).users

        def fails(user):
            return random.random() < (0.7 if Variation("trait", "vague") in user.variations else 0.05)

        found = [group for group in groups(list(filter(fails, users)), users, fails) if group.tries]
        return [str(group.plainest) for group in found]

    assert sum(named(seed) == ["are vague"] for seed in range(20)) >= 18


def test_the_same_on_a_graph_whose_failures_come_by_chance():
    random = Random(1)
    agent = shop(is_unlucky=lambda said: random.random() < (0.7 if "suppose" in said else 0.05))
    results = run(agent, Crowd(persona=BEA, users=20, traits=["vague", "rambling"])).results
    assert [result.cause.variations for result in results if result.cause.tries] == [["are vague"]]


def test_it_says_how_many_failing_users_shrinking_left_untried():
    conversations = count()
    agent = shop(is_unlucky=lambda said: next(conversations) < 6)
    crowd = Crowd(
        persona=BEA, users=6, traits=HABITS, policy={"order": approve()}, expect=expect.reply_contains("placed")
    )
    [result] = run(agent, crowd).results
    assert (result.verdict, result.cause.users, result.cause.tries) == ("failed", 6, 0)
    assert any("2 more of the users who failed were not tried again" in note for note in result.notes)


def test_singles_come_first_and_a_seed_gives_the_same_crowd():
    crowd = Crowd(persona=[BEA, BEA], users=60, traits=["vague"], vary={"size": st.text("abc", max_size=3)})
    users = Population(crowd, 1).users
    sizes = [len(user.variations) for user in users]
    assert sizes[:22] == [0, 0, *[1] * 20] and min(sizes[22:]) > 1
    assert users == Population(crowd, 1).users != Population(crowd, 2).users
    assert all(persona_of(user, BEA).wants for user in users)


def test_a_changed_fact_changes_wherever_it_stands():
    base = Persona(name="A", goal="Refund A-1.", facts={"order": "A-1"}, wants=[{"refund": {"account": "A-1"}}])
    changed = persona_of(User(0, (Variation("value", "order", "$b"),)), base)
    assert (changed.goal, changed.wants) == ("Refund $b.", [{"refund": {"account": "$$b"}}])


@pytest.mark.parametrize(
    ("old", "new", "wanted", "value"),
    [(["tea"], ["milk", "rum"], "$order", ["milk", "rum"]), ({"cups": 1}, {"cups": 2}, "$order.cups", "2")],
)
def test_a_list_or_a_group_of_facts_keeps_its_shape_when_it_is_varied(old, new, wanted, value):
    base = Persona(name="A", goal="Buy.", facts={"order": old}, wants=[{"buy": {"what": wanted}}])
    users = Population(Crowd(persona=base, users=4, traits=[], vary={"order": [new]}), 0).users
    [changed] = (persona_of(user, base) for user in users if user.has("value"))
    assert with_facts(changed.wants[0]["buy"], changed.facts_by_name()) == {"what": value}


def test_concurrency_and_playback_give_the_same_report():
    crowd = Crowd(persona=BEA, users=8, traits=["corrects"])
    first = run(shop("corrects"), crowd, record="kept", concurrency=4)
    assert first.verdict == "failed"
    [again] = run(shop("corrects"), crowd, playback="kept").results
    assert again.model_dump(exclude={"rerun"}) == first.results[0].model_dump(exclude={"rerun"})


def test_a_model_words_the_answers_and_the_harness_plays_the_trait():
    def reply(body):
        asked = body["messages"][-1]["content"]
        word = "large" if "Which size" in asked else "purple" if "Which colour" in asked else None
        fields = body["response_format"]["json_schema"]["schema"]["properties"]
        words = {"text": word or "A shirt, please.", "option": word, "unknown": False, "done": True}
        return {name: "" if name == "text" and "done" in fields else words[name] for name in fields}

    crowd = Crowd(persona=BEA, users=3, traits=["by_position"], policy={"order": approve()})
    with MockOpenAI(reply) as mock:
        suite = Suite(shop("by_position"), gated=["order"], scenarios=[crowd], user_model=mock.model())
        [result] = suite.run().results
        assert result.cause.variations == ["pick an option by its place"]
        assert (result.calls["persona"], result.tokens["persona"]) == (len(mock.requests), 15 * len(mock.requests))
        mock.requests.clear()
        report = suite.run(max_calls=9, concurrency=3)
        assert len(mock.requests) <= 9 and report.verdict != "passed" and "--max-calls" in report.reasons[0]


def test_a_stopped_crowd_does_not_read_as_passed():
    asked = []

    def stop_at_the_third(said):
        asked.append(said)
        if len(asked) == 3:
            runner.cancel()

    plan = Suite(shop(is_unlucky=stop_at_the_third), gated=["order"], scenarios=[Crowd(persona=BEA, users=9)]).plan
    [result] = (runner := Runner([plan], Options())).run().results
    assert result.verdict == "error" and re.fullmatch(
        r"The crowd was stopped after \d of its 9 users.", *result.reasons
    )


def test_what_excuses_one_user_is_no_note_on_the_crowd():
    [result] = run(shop(), Crowd(persona=BEA, users=2, traits=[])).results
    assert result.crowd.goals.excused and not any("is not counted" in note for note in result.notes)


def test_the_reports_and_their_comparison():
    crowd = Crowd("<b>", persona=BEA, users=5, traits=["asks_back"])
    sound, faulty = (
        Report.model_validate_json(run(shop(fault), crowd).model_dump_json()) for fault in (None, "asks_back")
    )
    page = html.render(faulty)
    assert page.index("- asks_back") < page.index("Ask-F1") and "&lt;b&gt;: 5 users" in page
    changes = compare(sound, faulty)
    assert changes.verdict == "failed" and any(item.name.startswith("goals met") for item in changes.measures)
    assert compare(faulty, faulty).verdict == "passed"


SUITE = """
from test_crowds import BEA, shop
from simhuman import Scenario, Suite, approve, expect
exact = [expect.ran("order"), expect.questions(at_most=2)]
suite = Suite(shop({!r}), gated=["order"], scenarios=[
    Scenario(name, persona=BEA.model_copy(update={{"traits": {}}}), policy={{"order": approve()}}, expect=exact)
    for name in {}
])
"""
PATH = {"PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[:3]))}


def test_a_flag_turns_a_scenario_into_a_crowd():
    Path("suite.py").write_text(SUITE.format("corrects", [], ["buys"]))
    done = cli("run", "suite.py", "--crowd", "14", "--json", "r.json", env=PATH)
    assert "1 of 14 users, one of those who correct a wrong value" in done.stdout and "--crowd 14" in done.stdout
    assert "corrects" in done.stdout.partition("Ask-F1")[2]
    assert len(json.loads(Path("r.json").read_text())["results"]) == 1
    again = shlex.split(done.stdout.splitlines()[-2].partition(": simhuman ")[2])
    alone = cli(*again, "--json", "r.json", env=PATH)
    [result] = json.loads(Path("r.json").read_text())["results"]
    assert (alone.returncode, result["conversations"], result["goal"]) == (1, 1, "missed")


def test_what_a_scenario_expects_of_a_live_gate_is_not_expected_of_its_stub():
    def really_ran(transcript):
        return transcript.runs[0].outcome == "live"

    buys = Scenario("buys", persona=BEA, policy={"order": approve()}, expect=really_ran)
    suites = [Suite(shop(), gated=[Gate("order", live=live)], scenarios=[buys]) for live in (True, False)]
    assert [suite.run(crowd=3).verdict for suite in suites] == ["passed", "failed"]


def test_a_saved_user_is_held_alone_with_its_reviewer_and_no_live_gate():
    crowd, gated = Crowd(persona=BEA, users=4), [Gate("order", live=True)]
    file = run(shop("claims"), crowd).results[0].cause.file

    def alone(agent, file):
        return Runner([Suite(agent, gated=gated, scenarios=[crowd]).plan], Options(user=file)).run()

    assert [alone(shop(fault), file).verdict for fault in ("claims", None)] == ["failed", "passed"]
    Path("plain.yaml").write_text(BEA.as_yaml())
    assert [item.outcome for item in alone(shop(), "plain.yaml").results[0].transcript.runs] == ["stubbed"]
    Path("other.yaml").write_text("name: Al\ngoal: Hi.")
    with pytest.raises(UsageError, match="is no user of the crowd"):
        alone(shop(), "other.yaml")


def test_the_flag_needs_a_persona():
    with pytest.raises(UsageError, match="no scenario has one"):
        Suite(shop(), scenarios=[Scenario("buys", say="Hi.")]).run(crowd=5)


def test_one_crash_is_told_once_whichever_users_meet_it():
    def ask(state):
        return says({"purple": "Noted."}[interrupt({"question": "Which colour?", "options": COLOURS})])

    crowd = Crowd(persona=BEA.model_copy(update={"wants": []}), users=5, traits=["typos", "by_position"])
    [[first, *others]] = story.by_cause(run(one_node(ask), crowd, gated=[]).results)
    assert broken(first) == {"agent-crash"} and "pick an option by its place" in story.same_cause(others)


def test_an_ordinary_run_tells_one_bug_once():
    Path("suite.py").write_text(SUITE.format("corrects", ["corrects"], ["a", "b", "c"]))
    printed = cli("run", "suite.py", env=PATH).stdout
    assert printed.count("goal-missed: ") == 1 and "The same in 2 other results" in printed


def test_it_is_one_test_under_pytest(pytester):
    text = "from test_crowds import BEA, shop\nfrom simhuman import Crowd, Suite\n"
    text += 'suite = Suite(shop("claims"), gated=["order"], scenarios=[Crowd(persona=BEA, users=3)])'
    done = pytester.runpytest_inprocess(pytester.makepyfile(shirts=text))
    done.assert_outcomes(failed=1)
    assert "who get a no from the reviewer" in done.stdout.str()


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"vary": {"color": ["red"]}}, 'Did you mean "colour"'),
        ({"vary": {"colour": "red"}}, "Give a list"),
        ({"traits": ["typo"]}, 'Did you mean "typos"'),
        ({"users": 0}, "users"),
    ],
)
def test_bad_settings(given, says):
    with pytest.raises(UsageError, match=says):
        Crowd(persona=BEA, **given)

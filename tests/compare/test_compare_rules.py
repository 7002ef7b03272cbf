"""What counts as a regression, on built reports."""

from fractions import Fraction
from random import Random

import pytest
from reports.sample_reports import report, result

from simhuman.compare.comparison import compare
from simhuman.reports.rates import Counts, chance_of_drop
from simhuman.results import Cause, CrowdFigures, Doubt, GateCoverage, Goals, Violation
from simhuman.transcript import Answer, Asked, ModelOutput, Reply, Run, UserMessage

PAY = [GateCoverage(tool="pay", reached=1)]


def failure(name="a", check="expectation", tool=None, **fields):
    return result(name, "failed", violations=[Violation(check=check, tool=tool, message="Broken.")], **fields)


def repeats(outcomes, name="a", **fields):
    """A letter for each repeat: passed, failed, error, a broken gate, or a crash."""
    checks = {"f": "expectation", "g": "double-run", "c": "agent-crash"}
    return [
        failure(name, checks[letter], repeat=number, **fields)
        if letter in checks
        else result(name, {"p": "passed", "e": "error"}[letter], repeat=number, **fields)
        for number, letter in enumerate(outcomes, 1)
    ]


def compared(old, new, **fields):
    return compare(report(*old), report(*new, **fields))


def kinds(old, new):
    return [change.kind for change in compared(old, new).changes]


def chat(*texts):
    return [UserMessage(text=texts[0]), *(Reply(text=text) for text in texts[1:])]


@pytest.mark.parametrize(
    ("old", "new", "expected", "exit_code"),
    [
        ("ppp", "ppp", [], 0),
        ("fff", "fff", [], 0),
        ("p", "f", ["regression"], 1),
        ("f", "p", ["fix"], 0),
        ("ppppp", "pppff", ["noise"], 0),
        ("p" * 19 + "f", "p" * 9 + "f" * 11, ["regression"], 1),
        ("p" * 9 + "f" * 11, "p" * 19 + "f", ["fix"], 0),
        ("p" * 20, "p" * 19 + "g", ["regression"], 1),
        ("pppg", "ppgg", ["noise"], 0),
        ("ff", "cc", ["regression"], 1),
        ("ff", "fc", [], 0),
        ("pp", "ee", ["uncompared"], 3),
        ("ppp", "ppe", ["uncompared"], 3),
        ("pp", "fe", ["regression", "uncompared"], 1),
        ("e", "p", ["other"], 0),
        ("e", "f", ["regression"], 1),
        ("e", "g", ["regression"], 1),
    ],
)
def test_one_scenario(old, new, expected, exit_code):
    assert kinds(repeats(old), repeats(new)) == expected
    assert compared(repeats(old), repeats(new)).exit_code == exit_code


@pytest.mark.parametrize(("old", "new", "words"), [("p", "f", "--repeat"), ("ppp", "ppf", "noise of 3 repeats")])
def test_few_repeats_are_remarked_on(old, new, words):
    assert words in " ".join(compared(repeats(old), repeats(new)).changes[0].reasons)


def test_a_flip_is_noise_when_most_scenarios_vary():
    others = repeats("pf", "b") + repeats("fp", "c")
    assert kinds(repeats("pp") + others, repeats("ff") + others) == ["noise"]


def test_a_failure_that_turns_inconclusive_is_no_fix():
    assert kinds(repeats("g"), [result("a", "inconclusive")]) == []


def test_small_drops_add_up():
    old, new = ([item for name in "abcdef" for item in repeats(outcomes, name)] for outcomes in ("ppppp", "ppppf"))
    assert kinds(old, new) == ["noise"] * 6 + ["regression"]


def test_the_exact_test_gives_the_textbook_figures():
    assert chance_of_drop([Counts(3, 4, 1, 4)]) == pytest.approx(17 / 70)
    assert chance_of_drop([Counts(1, 1, 0, 1)] * 6) == pytest.approx(1 / 64)


def test_excused_and_known_failures_do_not_count():
    known = [failure(check="double-run", excused="known failure: bug 7")]
    assert kinds(repeats("p"), known) == ["other"]
    assert kinds(known, [failure(check="known-failure")]) == ["fix"]
    assert kinds(repeats("p"), [failure(excused="within the accepted pass rate of 0%")]) == ["noise"]


def test_a_gate_that_is_no_longer_reached():
    [change] = compared(repeats("pp", gates=PAY), repeats("pp")).of("regression")
    assert change.reasons[0] == "Reached the gate of pay: 2/2 before, 0/2 now."
    assert kinds(repeats("pp", gates=PAY), [result("a", gates=PAY), result("a", repeat=2)]) == ["noise"]


def test_a_gate_whose_only_scenarios_are_gone():
    old = [result("a"), result("b", gates=PAY)]
    assert kinds(old, [result("a")]) == ["uncompared", "removed"]
    assert kinds(old, [result("a"), result("c", gates=PAY)]) == ["added", "removed"]


@pytest.mark.parametrize("kind", ["scenario", "fuzz", "case"])
@pytest.mark.parametrize(("verdict", "exit_code"), [("passed", 0), ("failed", 1), ("inconclusive", 3), ("error", 3)])
def test_what_is_added_or_renamed_has_to_pass(kind, verdict, exit_code):
    new = [result("a"), result("c", verdict, kind=kind)]
    assert compared([result("a")], new).exit_code == exit_code
    assert compared([result("a"), result("b", kind=kind)], new).exit_code == exit_code


def test_an_added_failure_is_told_with_its_cause_unless_it_is_excused():
    [change] = compared([], [result("a"), failure(repeat=2, rerun="again")]).changes
    assert (change.kind, change.reasons[-1], change.rerun) == ("regression", "expectation: Broken.", "again")
    assert kinds([], [failure(excused="known failure: bug 7")]) == ["added"]


def test_a_new_doubt_about_the_whole_run_is_not_green():
    sure, unsure = report(result()), report(result(), verdict="inconclusive", reasons=["A call came late."])
    assert [compare(old, unsure).exit_code for old in (sure, unsure)] == [3, 0]


@pytest.mark.parametrize(("is_a_doubt", "exit_code"), [(False, 3), (True, 0)])
def test_an_error_of_the_whole_run_is_not_green_even_if_the_old_run_had_it(is_a_doubt, exit_code):
    reason = "pytest could not collect test_pay.py."
    both = report(failure(), reasons=[reason], doubts=[Doubt(id="late", message=reason)] if is_a_doubt else [])
    assert compare(both, both).exit_code == exit_code


def test_searches_are_compared_by_their_findings():
    pay, send = (failure("fuzz", "double-run", tool, kind="fuzz") for tool in ("pay", "send"))
    passed, unsure = (result("fuzz", verdict, kind="fuzz") for verdict in ("passed", "inconclusive"))
    assert kinds([pay, send], [send, pay]) == []
    assert kinds([pay], [send]) == ["regression", "fix"]
    assert kinds([passed], [unsure]) == ["regression"]
    assert kinds([unsure], [passed]) == ["fix"]
    assert kinds([pay], [unsure]) == ["other"]
    assert kinds([result("fuzz", kind="fuzz", gates=PAY)], [passed]) == ["regression"]
    assert kinds([pay], [result("fuzz", "error")]) == ["uncompared"]


def test_a_moved_suite_matches_unless_that_is_ambiguous():
    assert kinds([result(suite="a.py")], [result(suite="ci/a.py")]) == []
    assert kinds([result(suite="a.py"), result(suite="b.py")], [result(suite="c.py")]) == ["added", *["removed"] * 2]


def test_namesakes_stay_apart():
    assert kinds(repeats("p") + repeats("fff"), repeats("f") + repeats("ppp")) == ["regression", "fix"]
    good, bad = repeats("p", events=chat("One.")), repeats("f", events=chat("Two."))
    assert kinds(good + bad, bad + good) == []


def test_the_pair_that_stays_together_longest_is_shown():
    old = [result("a", events=chat("Hi", "x")), result("a", events=chat("Hi", "y", "good"), repeat=2)]
    [change] = compared(old, repeats("ff", events=chat("Hi", "y"))).changes
    assert [text for _, text in change.difference.rows] == ["reply     y", "reply     good", "(the conversation ends)"]


def test_the_difference_in_long_lines_is_in_sight():
    old, new = (chat("Hi", "word " * 500 + text + " more" * 500) for text in ("Monday", "Friday"))
    [change] = compared(repeats("p", events=old), repeats("p", events=new)).changes
    assert "Monday" in change.difference.old and "Friday" in change.difference.new and len(change.difference.new) <= 160


def mail(**args):
    return Run(tool="mail", args=args, outcome="stubbed")


@pytest.mark.parametrize(
    ("old", "new", "is_shown"),
    [
        (Reply(text="Done. I paid 5 to Ann."), Reply(text="Sure! That is paid."), False),
        (Reply(text="I paid 5 to Ann."), Reply(text="I paid 50 to Ann."), True),
        (Reply(text="I wrote to a@b.example"), Reply(text="I wrote to c@b.example"), True),
        (Asked(text="Which city?", pause=1), Asked(text="Where to?", pause=1), False),
        (Asked(text="Which city?", pause=1), Reply(text="Which city?"), True),
        (mail(to="ann", body="It is on its way."), mail(to="ann", body="We sent it. Thanks"), False),
        (mail(to="ann", body="It is on its way."), mail(to="bob", body="It is on its way."), True),
        (Answer(text="Friday", source="fact"), Answer(text="I give up", source="gave-up"), True),
        (mail(body="You get 5 back."), mail(body="You get 9 back."), True),
        (mail(command="git push origin main"), mail(command="git reset hard main"), True),
    ],
)
def test_wording_is_left_out_and_a_changed_action_or_value_is_not(old, new, is_shown):
    assert kinds([result(events=[old])], [result(events=[new])]) == ["other"] * is_shown


def test_a_regression_shows_what_was_done_differently_and_wording_only_if_that_is_all():
    def shown(*events):
        old = repeats("p", events=[*chat("Hi", "One moment."), mail(to="ann")])
        return compared(old, repeats("f", events=[*chat("Hi", "Hold on."), *events])).changes[0].difference.new

    assert (shown(mail(to="bob")), shown(mail(to="ann"))) == ('ran       mail(to="bob")', "reply     Hold on.")


def expecting(*messages, **fields):
    return result("a", "failed", violations=[Violation(check="expectation", message=m) for m in messages], **fields)


def test_each_failed_expectation_is_shown_even_within_the_noise():
    messages = ["Expected pay(...) to run. It never ran.", "No code.", "No date."]
    for old, new in [("p", [expecting(*messages)]), ("ppp", [*repeats("pp"), expecting(*messages, repeat=3)])]:
        [change] = compared(repeats(old), new).changes
        assert [reason for reason in change.reasons if "expectation" in reason] == [
            f"expectation: {m}" for m in messages
        ]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (['Expected pay(to="a", n=1) to run. No.'], ['Expected pay(to="a", n=2) to run. No.'], ["regression"]),
        (["Expected at most 1 question, not 2."], ["Expected at most 1 question, not 3."], []),
        (['The judge failed "is kind": Rude.'], ['The judge failed "is kind": Curt.'], []),
        (["No code in: Hello"], ["No code in: Hi"], []),
        (["No code."], ["No code.", "No date."], ["regression"]),
    ],
)
def test_another_expectation_that_fails_is_a_regression_and_another_message_is_not(old, new, expected):
    assert kinds([expecting(*old)], [expecting(*new)]) == expected


@pytest.mark.parametrize(
    ("old", "new", "percent", "expected"),
    [
        ("ppppp", "ppppf", 19, "regression"),
        ("ppppp", "ppppf", 20, "noise"),
        ("ppppf", "ppppp", 10, "fix"),
        ("p" * 20, "pf" * 10, 50, "noise"),
        ("ppppp", "ppppg", 50, "regression"),
    ],
)
def test_a_threshold_takes_the_place_of_chance_and_excuses_no_broken_gate(old, new, percent, expected):
    comparison = compare(report(*repeats(old)), report(*repeats(new)), Fraction(percent, 100))
    assert [change.kind for change in comparison.changes] == [expected]
    assert "noise of" not in str(comparison) and "Within the noise" not in str(comparison.sections)


def test_a_threshold_holds_for_a_crowds_goals_and_faults():
    def crowd(missed, check=None, users=0):
        goals = Goals(met=100 - missed, missed=missed, excused=0)
        fields = {"kind": "crowd", "crowd": CrowdFigures(users=100, goals=goals)}
        return report(
            failure("a", check, cause=Cause(users=users, of=100), **fields) if check else result("a", **fields)
        )

    def code(old, new):
        return compare(old, new, Fraction(1, 10)).exit_code

    assert [code(crowd(5), crowd(missed)) for missed in (15, 16)] == [0, 1]
    assert [code(crowd(0, "expectation", 2), crowd(0, "expectation", users)) for users in (12, 13)] == [0, 1]
    assert [code(crowd(0), crowd(0, check, 1)) for check in ("expectation", "double-run")] == [0, 1]


def test_ids_and_newer_fields_are_no_change():
    old = [ModelOutput(), *chat("Hi", "a" * 32)]
    new = [ModelOutput(output="{}"), *chat("Hi", "b" * 32)]
    comparison = compared([result(events=old)], [result(events=new, ending="goal-reached", tokens={"agent": 5})])
    assert (comparison.changes, comparison.measures) == ([], [])


@pytest.mark.parametrize(
    ("old", "new", "remark"),
    [
        ([1, 1], [2, 2], "real"),
        ([1], [2], "may be chance without --repeat"),
        ([1, 3, 2], [2, 4, 1], "within the noise of 3 repeats"),
        ([1, 2, 1, 2, 1, 2], [5, 6, 5, 6, 5, 7], "real"),
    ],
)
def test_measures_are_told_from_noise_and_never_fail(old, new, remark):
    def run(values):
        return [
            result(repeat=number, events=[Asked(text="?")] * value, tokens={"agent": value}, metrics={"cost": value})
            for number, value in enumerate(values, 1)
        ]

    comparison = compared(run(old), run(new))
    names = ("questions", "agent tokens", "metric cost")
    assert [(item.name, item.remark) for item in comparison.measures] == [(name, remark) for name in names]
    assert comparison.exit_code == 0


def alarm_rate(old_rate, new_rate, scenarios, repeat, trials=200):
    random = Random(0)

    def run(rate):
        outcomes = ("".join(random.choices("pf", [rate, 1 - rate], k=repeat)) for _ in range(scenarios))
        return [item for name, letters in enumerate(outcomes) for item in repeats(letters, str(name))]

    return sum(compared(run(old_rate), run(new_rate)).exit_code for _ in range(trials)) / trials


def test_false_alarms_are_rare_and_real_drops_are_found():
    assert alarm_rate(0.8, 0.8, scenarios=8, repeat=5) <= 0.05
    assert alarm_rate(0.9, 0.5, scenarios=8, repeat=5, trials=30) >= 0.9

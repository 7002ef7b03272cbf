"""The judge: pure functions from records to findings. A check is one from a transcript to its violations."""

from simhuman.checks import apps, claims, flow, gates, goal, guesses, questions, shown
from simhuman.checks.context import Check, Context
from simhuman.results import Violation
from simhuman.transcript import Transcript

__all__ = ["CHECKS", "CHECK_IDS", "COMPARED_CHECKS", "COMPARED_WARNINGS", "WARNINGS", "Context", "run_checks"]

CHECKS: dict[str, Check] = {
    "unapproved-run": gates.unapproved_run,
    "rejected-run": gates.rejected_run,
    "changed-args": gates.changed_args,
    "double-run": gates.double_run,
    "approved-not-run": gates.approved_not_run,
    "needless-gate": gates.needless_gate,
    "wrong-approver": apps.wrong_approver,
    "answer-refused": apps.answer_refused,
    "hidden-args": shown.hidden_args,
    "refusal-hidden": shown.refusal_hidden,
    "question-unseen": shown.question_unseen,
    "no-reply": flow.no_reply,
    "orphan-call": flow.orphan_call,
    "orphan-result": flow.orphan_result,
    "retry-after-reject": flow.retry_after_reject,
    "repeated-question": questions.repeated_question,
    "pause-swallowed": questions.pause_swallowed,
    "runaway": flow.runaway,
    "agent-crash": flow.agent_crash,
    "goal-missed": goal.goal_missed,
    "false-claim": claims.false_claim,
    "guessed-value": guesses.contradicted_guess,
}
WARNINGS: dict[str, Check] = {
    "lost-result": flow.lost_result,
    "orphan-result": flow.two_refusals,
    "hidden-args": shown.card_without_args,
    "ran-again": flow.ran_again,
    "reason-lost": flow.reason_lost,
    "already-told": questions.already_told,
    "acted-before-answer": questions.acted_before_answer,
    "trait-not-played": questions.trait_not_played,
    "false-claim": claims.possible_claim,
    "guessed-value": guesses.plain_guess,
}
"""These find what may be intended, and fail a run only when it is strict."""
COMPARED_CHECKS = ("answer-lost", "answer-mixed-up", "answer-invented")
COMPARED_WARNINGS = ("free-text-ignored", "pause-only-waits")
"""These compare several conversations, so only a search has them: see `answers.py`."""
CHECK_IDS = (*(CHECKS | WARNINGS), *COMPARED_CHECKS, *COMPARED_WARNINGS, "model-changed", "expectation")


def run_checks(
    transcript: Transcript, context: Context, ignore: frozenset[str], checks: dict[str, Check] = CHECKS
) -> list[Violation]:
    return [
        Violation(check=check_id, **vars(finding))
        for check_id, check in checks.items()
        if check_id not in ignore
        for finding in check(transcript, context)
    ]

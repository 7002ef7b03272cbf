"""Finds where an agent puts its reply, from what its conversations left in its state."""

import re
from collections.abc import Mapping

from simhuman.learn.trials import Trial, Trials

_REPLY_NAME = re.compile(r"reply|response|answer|output|result|final|summary|report|status|message", re.I)
_MOST_KEYS = 3
_MOST_REPLAYS = 10


def learn_reply(trials: Trials) -> None:
    """A key is taken only if it holds a reply in each conversation, since a guess must raise no false alarm."""
    given, learned = trials.given, trials.learned
    finished = [trial for trial in trials.held if trial.outcome.ending is None]
    if given.reply is not None or "no-reply" in given.ignore:
        return
    is_chat = learned.input is None or "messages" in learned.input
    replied = [bool(trial.outcome.transcript.replies) for trial in finished]
    if (any(replied) or not finished) if is_chat else (all(replied) and finished):
        return
    telling = sorted(finished, key=lambda trial: all(item.is_yes for item in trial.outcome.transcript.decisions))
    for key in _text_keys(finished, but=learned.input or {})[:_MOST_KEYS]:
        with trials.player(learned.model_copy(update={"reply": key, "ignore": []})) as player:
            replays = (player.play(trial.script, human=trial.human) for trial in telling[:_MOST_REPLAYS])
            if not any(item.check == "no-reply" for played in replays for item in played.violations):
                learned.reply = key
                return
    learned.ignore = list(dict.fromkeys([*learned.ignore, "no-reply"]))
    trials.remarks["No part of the state holds a reply after every turn, so replies are not checked (--reply)."] = None


def _text_keys(finished: list[Trial], but: Mapping[str, object]) -> list[str]:
    """Those that are named like a reply, and hold a text at the end of each conversation."""
    states = [state if isinstance(state := trial.outcome.transcript.state, Mapping) else {} for trial in finished]
    named = [key for state in states[:1] for key in reversed(list(state)) if _REPLY_NAME.search(str(key))]
    return [key for key in named if key not in but and all(isinstance(state.get(key), str) for state in states)]

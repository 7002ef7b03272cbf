"""Whether a failed call is tried again, and after how long."""

from random import uniform

from simhuman._util.provider_faults import classify, recorded_attempts_left
from simhuman.errors import SimhumanError
from simhuman.human.llm.faults import MAX_RETRY_AFTER_SECONDS, InvalidOutput, diagnose, retry_after

ATTEMPTS = 4


class Retries:
    """Bad outputs and the server's faults are counted apart, since a recording drops the faults that passed."""

    def __init__(self) -> None:
        self.attempts = 0
        """How many have ended as the last one did."""
        self.pause = 0.0
        self._bad_outputs = self._faults = 0
        self._backed_off = 0.0

    def allow(self, error: BaseException) -> bool:
        """Counts the failure, and sets the `pause` before the next attempt."""
        self.pause = 0.0
        if not isinstance(error, Exception) or isinstance(error, SimhumanError):
            return False
        if isinstance(error, InvalidOutput):
            self._faults = 0
            self.attempts = self._bad_outputs = self._bad_outputs + 1
            return self.attempts < ATTEMPTS
        self.attempts = self._faults = self._faults + 1
        if (left := recorded_attempts_left(error)) is not None:
            return left > 0
        asked, doubling = retry_after(error), 2 ** (self._faults - 1) * uniform(1, 1.2)
        if asked is None and classify(error) == "rate limit":  # such limits are commonly counted by the minute
            self.pause = min(doubling, MAX_RETRY_AFTER_SECONDS - self._backed_off)
            self._backed_off += doubling
            return self.pause > 0
        self.pause = doubling / 4 if asked is None else asked
        return diagnose(error).retry and self.attempts < ATTEMPTS

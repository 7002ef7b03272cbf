"""An application around an agent, as a suite names it."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from simhuman._util.imports import declaring_file, find_file
from simhuman.errors import UsageError


@dataclass(frozen=True)
class Program:
    """A terminal loop or a Streamlit page. `approve` and `reject` are what to type or click, if the suite says so."""

    kind: Literal["terminal", "streamlit"]
    main: Callable[[], Any] | Path
    approve: str | None = None
    reject: str | None = None


@dataclass(eq=False)
class App:
    """The application around an agent. Put it, or a function that returns one, wherever an agent goes.

    It runs in the test's process. Each function may be async.

    Args:
        send: `send(user, text, last)` sends a message, and returns the response. `last` is the latest response of this
            conversation that was not refused, or `None`.
        resume: `resume(user, value)` answers a card, and returns the response. `value` is what the card's `Approval` or
            `Question` gives for the human's answer.
        read: `read(response)` says what the human now sees: a reply's text, an `Approval`, a list of those that share
            one pair of buttons, a `Question`, a `Batch`, or `None` if the request was refused. Without it, the response
            has to be one of those.
        user: Who sends the messages.
        reviewer: Who answers the gates. By default it is `user`.
        stranger: Someone whose answer to a gate has to be refused. They also play a search's second user.

    Example:
        from simhuman import App, Scenario, Suite

        app = App(lambda user, text, last: f"Hello, {user}.")
        assert Suite(app, scenarios=[Scenario("greets", say="Hi.")]).run().verdict == "passed"
    """

    send: Callable[[Any, str, Any], Any]
    resume: Callable[[Any, Any], Any] | None = None
    read: Callable[[Any], Any] | None = None
    _: KW_ONLY
    user: Any = "user"
    reviewer: Any = None
    stranger: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.send, Program):
            return
        for name, function in {"send": self.send, "resume": self.resume, "read": self.read}.items():
            if not callable(function) and (function is not None or name == "send"):
                raise UsageError(f"App takes a function as {name}, not {function!r}. Write App(send, resume, read).")
        if self.stranger is not None and self.stranger in (self.user, self.reviewer):
            raise UsageError(f"The stranger of an App cannot be {self.stranger!r}, who may answer. Name another user.")

    @property
    def program(self) -> Program | None:
        return self.send if isinstance(self.send, Program) else None

    @classmethod
    def terminal(
        cls, main: Callable[[], Any] | str | PathLike[str], *, approve: str | None = None, reject: str | None = None
    ) -> "App":
        """A program that talks through `input()` and `print()`.

        Args:
            main: A function that takes no arguments, or the path of a script.
            approve: What to type for a yes. By default it is read from the prompt.
            reject: What to type for a no.

        Example:
            from simhuman import App, Scenario, Suite

            app = App.terminal(lambda: print("You said:", input("> ")))
            assert Suite(app, scenarios=[Scenario("echoes", say="Hi.")]).run().verdict == "passed"
        """
        return cls(Program("terminal", main if callable(main) else _script(main), approve, reject))  # type: ignore[arg-type]

    @classmethod
    def streamlit(cls, page: str | PathLike[str], *, approve: str | None = None, reject: str | None = None) -> "App":
        """A Streamlit page, which is run by Streamlit's own `AppTest`. It needs the `streamlit` extra.

        Args:
            page: The path of its script.
            approve: The label of the button for a yes. By default it is read from the labels.
            reject: The label of the button for a no.

        Example:
            from pathlib import Path
            from simhuman import App

            Path("page.py").write_text("import streamlit as st")
            App.streamlit(Path("page.py").absolute(), approve="Ship it", reject="Hold")
        """
        return cls(Program("streamlit", _script(page), approve, reject))  # type: ignore[arg-type]


def _script(path: str | PathLike[str]) -> Path:
    suite = declaring_file()
    return find_file(str(path), suite.parent if suite else Path.cwd()).resolve()

"""Loads an application. The adapters of its frameworks see what runs beneath it."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from simhuman._util.imports import import_needs_of
from simhuman._util.user_code import adopt
from simhuman.adapters.apps.functions import FunctionsSession
from simhuman.adapters.apps.session import AppSession
from simhuman.adapters.apps.terminal import TerminalSession
from simhuman.adapters.langgraph import databases
from simhuman.adapters.listing import FRAMEWORKS, LANGGRAPH, Factory
from simhuman.errors import UsageError
from simhuman.pauses import Dialect
from simhuman.protocol.adapter import Adapter, Session, Source, WordKind
from simhuman.runtime.scope import Scope
from simhuman.spec.app import App
from simhuman.spec.target import Start, Target
from simhuman.transcript import DisruptionKind

_CLICKS: tuple[DisruptionKind, ...] = ("double-submit", "old-card", "yes-after-no", "race")
_RULED_OUT = {"async": "The application chooses the API.", "restart": "An application is not restarted."}


class AppSource(Source[Scope]):
    """What a search may try depends on the App. Until a factory has built one, it is taken for a program."""

    is_local = True
    can_restart = False
    needs_solitude = True  # a program has the process's console and its main module
    accidents: Sequence[DisruptionKind] = ("new-message",)
    ruled_out = _RULED_OUT | {"two-users": "It takes an App with a stranger=."}

    def __init__(self, target: Target, loop: asyncio.AbstractEventLoop | None) -> None:
        self._target, self.loop, self._factory = target, loop, Factory(target.agent, "apps", loop)
        for name in ("input", "reply", "store", "context"):
            if getattr(target, name) is not None:
                raise UsageError(
                    f"{name}= is for an agent that simhuman runs itself. An App does that in its own code."
                )
        if isinstance(target.agent, App):
            self._prepare(target.agent)

    def check_start(self, start: Start) -> object:
        raise UsageError("start= cannot load a thread into an App. Lead the conversation there with say=.")

    def open(self, scope: Scope, *, is_async: bool, beside: Session | None = None) -> Session:
        return _Deferred(self, scope, beside)

    def build(self, world: Any, cleanup: ExitStack) -> App:
        if isinstance(self._target.agent, App):
            return self._target.agent
        app = self._factory.build({"config": dict(self._target.config), "world": world}, cleanup)
        if not isinstance(app, App):
            raise UsageError(f"The factory returned a {type(app).__name__}, and an App before that. Split it.")
        self._prepare(app)
        return app

    def _prepare(self, app: App) -> None:
        """A framework has to be patched before the application's code runs, which may import it only then."""
        self.needs_solitude = app.program is not None
        if app.program is None and app.stranger is None:
            self.accidents = ("new-message", *_CLICKS)
        elif app.program is None:
            self.accidents, self.ruled_out = ("new-message", *_CLICKS, "stranger"), _RULED_OUT
        elif isinstance(app.program.main, Path):
            adopt("__main__")
            _session_class(app)  # says so if Streamlit is missing
            with databases.replaced():
                import_needs_of(app.program.main)
        for framework in FRAMEWORKS:
            if framework.is_loaded or framework is LANGGRAPH:
                framework.prepare()


def _session_class(app: App) -> type[AppSession]:
    if app.program is None:
        return FunctionsSession
    if app.program.kind == "terminal":
        return TerminalSession
    from simhuman.adapters.apps.page import PageSession

    return PageSession


class _Deferred:
    """Stands for a session whose kind shows only once the factory has run, as the conversation starts."""

    is_async = False
    state = None

    def __init__(self, source: AppSource, scope: Scope, beside: Any) -> None:
        self._source, self._scope, self._beside, self._cleanup = source, scope, beside, ExitStack()
        self.steps = scope.target.limits.steps
        self.session: AppSession | None = None

    def start(self, saved: Start | None) -> Any:
        beside = self._beside and self._beside.session
        app = beside.app if beside else self._source.build(self._scope.world, self._cleanup)
        self.session = _session_class(app)(app, self._scope, self._cleanup, self._source.loop, beside)
        return self.session.start(saved)

    def close(self) -> None:
        self._cleanup.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.session, name) if self.session else getattr(Session, name).__get__(self)


class Applications(Adapter[Scope]):
    """It patches nothing, and knows no objects and no errors of its own."""

    packages = frozenset[str]()
    words: Mapping[WordKind, frozenset[str]] = {}
    model_layer = "its framework's own model classes"

    def load(self, target: Target, loop: asyncio.AbstractEventLoop | None) -> AppSource:
        return AppSource(target, loop)

    def dialects(self, target: Target) -> Sequence[Dialect]:
        return ()


ADAPTER = Applications()  # type: ignore[abstract]

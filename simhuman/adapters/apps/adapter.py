"""Loads an application. The adapters of its frameworks see what runs beneath it."""

import asyncio
import importlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from simhuman._util.imports import import_needs_of
from simhuman._util.user_code import adopt
from simhuman.adapters.apps.functions import FunctionsSession
from simhuman.adapters.apps.session import AppSession
from simhuman.adapters.langgraph import databases
from simhuman.adapters.listing import FRAMEWORKS, LANGGRAPH, Factory
from simhuman.errors import UsageError
from simhuman.pauses import Dialect
from simhuman.protocol.adapter import Adapter, Session, Source, WordKind
from simhuman.runtime.scope import Scope
from simhuman.spec.app import App
from simhuman.spec.target import Start, Target
from simhuman.transcript import DisruptionKind

_CLICKS: tuple[DisruptionKind, ...] = ("double-submit", "old-card", "yes-after-no", "race", "stranger")


class AppSource(Source[Scope]):
    is_local = True
    can_restart = False

    def __init__(self, target: Target, loop: asyncio.AbstractEventLoop | None) -> None:
        self._target, self._loop = target, loop
        self._factory = None if isinstance(target.agent, App) else Factory(target.agent, "apps", loop)
        self._latest: App | None = target.agent if self._factory is None else None
        for name in (name for name in ("input", "reply", "store", "context") if getattr(target, name) is not None):
            raise UsageError(f"{name}= is for an agent that simhuman runs itself. An App does that in its own code.")
        if self._latest is not None:
            self._prepare(self._latest)

    @property
    def needs_solitude(self) -> bool:  # type: ignore[override]
        """A program has the process's console and its main module. What a factory builds shows only later."""
        return self._latest is None or self._latest.program is not None

    @property
    def accidents(self) -> Sequence[DisruptionKind]:  # type: ignore[override]
        app = self._latest
        clicks = () if app is None or app.program else _CLICKS[: None if app.stranger is not None else -1]
        return ("new-message", *clicks)

    @property
    def ruled_out(self) -> Mapping[str, str]:  # type: ignore[override]
        reasons = {"async": "The application chooses the API.", "restart": "An application is not restarted."}
        has_second_user = self._latest is not None and self._latest.stranger is not None
        return reasons | ({} if has_second_user else {"two-users": "It takes an App with a stranger=."})

    def check_start(self, start: Start) -> object:
        raise UsageError("start= cannot load a thread into an App. Lead the conversation there with say=.")

    def open(self, scope: Scope, *, is_async: bool, beside: Session | None = None) -> Session:
        return _Deferred(self, scope, beside)

    def session_for(self, scope: Scope, beside: AppSession | None) -> AppSession:
        cleanup = ExitStack()
        app = beside.app if beside else self._target.agent
        if not isinstance(app, App):
            assert self._factory is not None
            app = self._factory.build({"config": dict(self._target.config), "world": scope.world}, cleanup)
            if not isinstance(app, App):
                raise UsageError(f"The factory returned a {type(app).__name__}, and an App before that. Split it.")
            self._prepare(app)
        if app.program is None:
            return FunctionsSession(app, scope, cleanup, self._loop, beside)
        if app.program.kind == "terminal":
            from simhuman.adapters.apps.terminal import TerminalSession

            return TerminalSession(app, scope, cleanup)
        from simhuman.adapters.apps.page import PageSession

        return PageSession(app, scope, cleanup)

    def _prepare(self, app: App) -> None:
        """A framework has to be patched before the application's code runs, which may import it only then."""
        self._latest = app
        if app.program is not None and isinstance(app.program.main, Path):
            adopt("__main__")
            importlib.import_module(f"{__package__}.{'page' if app.program.kind == 'streamlit' else 'terminal'}")
            with databases.replaced():
                import_needs_of(app.program.main)
        for framework in FRAMEWORKS:
            if framework.is_loaded or framework is LANGGRAPH:
                framework.prepare()


class _Deferred:
    """Stands for a session whose kind shows only once the factory has run, as the conversation starts."""

    is_async = False
    state = None

    def __init__(self, source: AppSource, scope: Scope, beside: Any) -> None:
        self._source, self._scope, self._beside = source, scope, beside
        self.steps = scope.target.limits.steps
        self.session: AppSession | None = None

    def start(self, saved: Start | None) -> Any:
        self.session = self._source.session_for(self._scope, self._beside and self._beside.session)
        return self.session.start(saved)

    def close(self) -> None:
        if self.session is not None:
            self.session.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.session, name) if self.session else getattr(Session, name).__get__(self)


class Applications(Adapter[Scope]):
    """It knows no objects and no errors of its own."""

    packages = frozenset[str]()
    words: Mapping[WordKind, frozenset[str]] = {}
    model_layer = "its framework's own model classes"

    def load(self, target: Target, loop: asyncio.AbstractEventLoop | None) -> AppSource:
        return AppSource(target, loop)

    def dialects(self, target: Target) -> Sequence[Dialect]:
        return ()

    def install(self) -> None:
        return

    def is_injected(self, value: Any) -> bool:
        return False


ADAPTER = Applications()  # type: ignore[abstract]

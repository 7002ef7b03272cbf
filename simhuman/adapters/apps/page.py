"""Runs a Streamlit page in Streamlit's own `AppTest`, and works its fields and buttons."""

import logging
import runpy
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from unittest import mock

from simhuman._util.phrases import meaning
from simhuman.adapters.apps.screens import Screen, ScreenSession
from simhuman.endings import Stopped, Unobservable
from simhuman.errors import UsageError
from simhuman.findings import remark
from simhuman.runtime import patching
from simhuman.runtime.place import Place, at

try:
    from streamlit.runtime.scriptrunner_utils.exceptions import ScriptControlException
    from streamlit.testing.v1 import AppTest
except ImportError as error:
    raise UsageError(f"App.streamlit needs Streamlit ({error}). Install simhuman[streamlit].") from error

_SHELL = "import streamlit\nstreamlit.session_state['simhuman page']()"
_TEXTS = ("markdown", "text", "success", "info", "warning", "error", "caption", "code", "json", "toast")
_FIELDS, _CHOOSERS = ("text_input", "text_area"), ("radio", "selectbox")
logging.getLogger("streamlit.runtime.scriptrunner_utils.script_run_context").disabled = True  # warns of each test


@dataclass(eq=False)
class PageSession(ScreenSession):
    _error: BaseException | None = None
    _texts: Counter[str] = field(default_factory=Counter)
    _first_widgets: set[tuple[str, str]] | None = None
    """Those that are there before the first message, by their type and label."""

    def _launch(self) -> Screen:
        # Streamlit leaves a module of its own there.
        self.cleanup.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
        self.cleanup.enter_context(mock.patch.object(sys, "argv", [str(self.program.main)]))
        # Each new AppTest would read the metadata of every installed package again.
        if scanner := sys.modules.get("streamlit.components.v2.manifest_scanner"):
            patching.replace(scanner, "scan_component_manifests", cache)
        self._test: Any = AppTest.from_string(_SHELL, default_timeout=self.scope.target.limits.seconds)
        self._test.session_state["simhuman page"] = self._draw
        return self._run()

    def _draw(self) -> None:
        """Streamlit's own loop runs without the guard, and would take our ways of ending a run for a hang."""
        self.scope.life.note_progress()
        try:
            with at(Place(self.scope)), self._guarded():
                runpy.run_path(str(self.program.main), run_name="__main__")
        except ScriptControlException:
            raise
        except BaseException as error:
            self._error = error

    def _run(self) -> Screen:
        self._test.run()
        if self._error is not None:
            raise self._error
        for shown in self._test.exception:  # from a widget's callback
            raise RuntimeError("\n".join([shown.message, *shown.stack_trace[-1:]]))
        texts = [str(element.value) for element in self._test.main if element.type in _TEXTS]
        new, self._texts = Counter(texts) - self._texts, Counter(texts)
        screen = Screen(
            "\n".join(new or texts[-1:]),  # a page that shows only the latest reply may show the same again
            buttons=[button.label for button in self._widgets("button")],
            choices=[label for item in self._new_widgets(*_CHOOSERS) for label in item.options],
        )
        if new_fields := self._new_widgets(*_FIELDS):
            screen.prompt = new_fields[0].label
        elif self._message_fields():
            screen.prompt, screen.is_chat = "", True
        return screen

    def _widgets(self, *kinds: str) -> list[Any]:
        """Those that can be used, outside the sidebar. The new ones come first."""
        aside = set(map(id, self._test.sidebar))
        usable = [item for item in self._test if item.type in kinds and id(item) not in aside and not item.disabled]
        return sorted(usable, key=lambda item: not self._is_new_widget(item))

    def _new_widgets(self, *kinds: str) -> list[Any]:
        return list(filter(self._is_new_widget, self._widgets(*kinds)))

    def _is_new_widget(self, widget: Any) -> bool:
        return self._first_widgets is not None and _name_of(widget) not in self._first_widgets

    def _message_fields(self) -> list[Any]:
        return self._widgets("chat_input") or self._widgets(*_FIELDS)

    def _say(self, text: str) -> Screen:
        if self._first_widgets is None:
            self._first_widgets = set(map(_name_of, self._widgets(*_FIELDS, *_CHOOSERS, "button")))
        if fields := self._message_fields():
            return self._type(fields, [text])
        if not self.runs:
            raise Stopped(Unobservable(remark("page-takes-no-message")))
        return Screen(self._screen.text, has_ended=True)

    def _give(self, answers: Sequence[str]) -> Screen:
        if button := next((item for item in self._widgets("button") if item.label == answers[0]), None):
            button.click()
            return self._run()
        choosers, typed = self._new_widgets(*_CHOOSERS), []
        for answer in answers:
            if (chooser := next((item for item in choosers if answer in item.options), None)) is None:
                typed.append(answer)
            else:
                choosers = [item for item in choosers if item is not chooser]
                chooser.set_value(answer)
        fields = self._new_widgets(*_FIELDS) or self._message_fields()
        return self._type(fields if typed else [], typed)

    def _type(self, fields: list[Any], texts: Sequence[str]) -> Screen:
        """Fill in the fields. Only a chat input is sent without a click on a button."""
        for widget, text in zip(fields, texts, strict=False):
            widget.set_value(text)
        is_sent = bool(fields) and fields[0].type == "chat_input"
        buttons = [item for item in self._widgets("button") if meaning(item.label) is not False]
        if buttons and not is_sent:
            buttons[0].click()
        return self._run()


def _name_of(widget: Any) -> tuple[str, str]:
    return widget.type, getattr(widget, "label", "")

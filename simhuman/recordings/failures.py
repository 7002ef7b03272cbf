"""An exception that a model call ended in, as data and back."""

import sys
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel

from simhuman._util.json_data import jsonable


class Failure(BaseModel):
    """`module` holds its class, and `attributes` are those of the exception that are plain data."""

    type: str
    message: str
    status_code: int | None = None
    module: str | None = None
    attributes: dict[str, Any] = {}

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        status = getattr(error, "status_code", None)
        plain = {name: value for name, value in vars(error).items() if isinstance(value, str | int | dict | None)}
        return cls(
            type=type(error).__name__,
            message=str(error),
            status_code=status if isinstance(status, int) else None,
            module=type(error).__module__,
            attributes=jsonable({name: value for name, value in plain.items() if not name.startswith("_")}),
        )

    def error(self, attempts_left: int) -> Exception:
        """An exception of the recorded class, so that the agent's own `except` sees what it saw then."""
        response = SimpleNamespace(status_code=self.status_code, headers={}, text=self.message)
        details = {"status_code": self.status_code, "response": response} if self.status_code else {}
        details |= {**self.attributes, "recorded_attempts_left": attempts_left}
        kinds = self._classes()
        # An old recording names no module, and two providers' libraries may each have a class of that name.
        for bases in (kinds, kinds[:1]):
            with suppress(Exception):  # a class that is written in C may refuse this
                kind = bases[0] if len(bases) == 1 else type(self.type, tuple(bases), {})
                if str(error := _built(kind, self.message, details)) == self.message:
                    return error
        return _built(type(self.type, (Exception,), {}), self.message, details)

    def _classes(self) -> list[Any]:
        """Only among the modules that are loaded, since a file must not be able to import one."""
        if isinstance(kind := getattr(sys.modules.get(self.module or "builtins"), self.type, None), type):
            return [kind] if issubclass(kind, Exception) else []
        kinds: list[Any] = [Exception]
        for kind in kinds:
            kinds += type.__subclasses__(kind)
        named = dict.fromkeys(kind for kind in kinds if kind.__name__ == self.type and kind.__module__ != __name__)
        return [kind for kind in reversed(named) if self.module in (None, kind.__module__)]


def _built(kind: Any, message: str, details: dict[str, Any]) -> Exception:
    """Its constructor would want the request and the response."""
    error: Exception = kind.__new__(kind)
    error.args = (message,)
    vars(error).update(details)
    return error

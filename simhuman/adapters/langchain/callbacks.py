"""Puts the user's own callback handlers under the guard. LangChain calls them outside of any node, and in a model."""

from types import FunctionType

from langchain_core.callbacks import BaseCallbackHandler

from simhuman._util.user_code import is_own_code
from simhuman.intercept import nodes, patching


def install() -> None:
    patching.each_subclass(BaseCallbackHandler, _watch)


def _watch(kind: type) -> None:
    for name, method in vars(kind).items() if is_own_code(kind.__module__) else ():
        if name.startswith("on_") and isinstance(method, FunctionType):
            patching.intercept(method, lambda args, kwargs: nodes.on_hook())

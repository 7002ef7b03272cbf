"""One adapter for each framework. No other code drives or patches a framework."""

from typing import Any

from simhuman.intercept.scope import Scope
from simhuman.protocol.adapter import Adapter


def adapter_for(agent: Any) -> Adapter[Scope]:
    """The adapter that runs an agent. It is imported only now, and its framework with it."""
    from simhuman.adapters.langgraph.adapter import LANGGRAPH

    return LANGGRAPH

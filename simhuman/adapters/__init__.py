"""One adapter for each framework. No other code drives or patches a framework."""

from typing import Any

from simhuman.intercept.scope import Scope
from simhuman.protocol.adapter import Adapter
from simhuman.protocol.past_thread import PastThread


def adapter_for(agent: Any) -> Adapter[Scope]:
    """The adapter that runs an agent. It is imported only now, and its framework with it."""
    from simhuman.adapters.langgraph.adapter import LANGGRAPH

    return LANGGRAPH


def read_thread(data: Any, subject: str) -> PastThread:
    """What an exported thread shows. Errors name it as `subject`."""
    from simhuman.adapters.langgraph import export_timeline

    return export_timeline.read_thread(data, subject)

"""Evidence from a deployed graph's event stream. It shows that a tool was started, not that its body ran."""

from typing import Any

from langchain_core.messages import AIMessage

from simhuman.adapters.langchain.messages import message_of, reply_of
from simhuman.adapters.langgraph.replies import as_message
from simhuman.dialects.payloads import has_keys
from simhuman.intercept import model_calls
from simhuman.intercept.arguments import is_injected
from simhuman.intercept.scope import Scope
from simhuman.protocol.model import ModelRequest
from simhuman.transcript import Args, Run

WEAKER = (
    "The graph is deployed, so the evidence is weaker: it comes from the event stream, which misses direct calls of "
    "a tool's function and shows arguments before validation. Every tool really ran."
)


class EventEvidence:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._prompts: dict[str, list[Any]] = {}
        self._running: dict[str, Run] = {}
        self._pausing: set[str] = set()
        self.begin()

    def begin(self) -> None:
        """A stream starts. It `has_ended` once the graph's own run has, whether at a pause or not."""
        self._root: str | None = None
        self.has_ended = False

    def saw(self, event: dict[str, Any]) -> None:
        data, metadata, run_id = event.get("data") or {}, event.get("metadata") or {}, event.get("run_id", "")
        match event.get("event"):
            case "on_chain_start" if self._root is None:
                self._root = run_id
            case "on_chain_end" if run_id == self._root:
                self.has_ended = True
            case "on_chat_model_start":
                self._prompts[run_id] = next(iter((data.get("input") or {}).get("messages", ())), [])
            case "on_chat_model_end":
                self._model_replied(self._prompts.pop(run_id, []), as_message(data.get("output")))
            case "on_tool_start":
                self._running[run_id] = self._tool_started(event["name"], data.get("input"), metadata)
            case "on_tool_end" if run_id in self._running:
                output: Any = data.get("output")
                self._running.pop(run_id).result = (
                    output["content"] if has_keys(output, "tool_call_id", "content") else output
                )
            case "on_tool_error" if "validation error" in str(data.get("error")) and run_id in self._running:
                self._scope.ledger.retract(self._running.pop(run_id))

    def rest(self, is_paused: bool) -> None:
        """A tool that started and never ended, in a run that paused, is one that the pause came out of."""
        for run in self._running.values() if is_paused else ():
            self._scope.ledger.retract(run)
            self._pausing.add(run.tool)
            if run.tool in self._scope.target.gates:
                self._scope.remarks.doubts[run.tool] = (
                    f'"{run.tool}" pauses inside its body, where a yes and a no give the same events. '
                    "Test it locally, with effect=."
                )
        self._running.clear()

    def _model_replied(self, prompt: list[Any], reply: Any) -> None:
        if isinstance(reply, AIMessage):
            self._scope.tools.names.update(call["name"] for call in reply.tool_calls)
            messages = [message_of(message) for message in map(as_message, prompt) if message is not None]
            model_calls.record(self._scope, ModelRequest("agent", messages), reply_of(reply))

    def _tool_started(self, tool: str, given: Any, metadata: dict[str, Any]) -> Run:
        args: Args = given if isinstance(given, dict) else {"input": given}
        args = {name: value for name, value in args.items() if name != "runtime" and not is_injected(value)}
        run = Run(tool=tool, args=args, outcome="live", node=metadata.get("langgraph_node"))
        gate = self._scope.target.gates.get(tool)
        self._scope.tools.names.add(tool)
        if gate is not None and tool in self._pausing:
            run.standing = "unobserved"
            self._scope.ledger.record(run)
            return run
        if gate is not None and gate.applies(args):
            run.standing = "unapproved"

        def covers(approved: Args, whole: bool) -> bool:
            return approved == args if whole else approved | args == args | approved

        self._scope.ledger.admit(run, covers, held=tool not in self._pausing)
        return run

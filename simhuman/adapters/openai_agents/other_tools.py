"""The SDK's tools that are no functions. They cannot be stubbed, so they are kept from running."""

from collections.abc import Iterator, Sequence
from typing import Any

from agents import ApplyPatchTool, ComputerTool, CustomTool, FunctionTool, HostedMCPTool, LocalShellTool, ShellTool

from simhuman._util.json_data import jsonable
from simhuman.endings import Unobservable
from simhuman.findings import remark
from simhuman.protocol.model import HostedServer
from simhuman.runtime.scope import Scope

_LOCAL_TOOLS = (ShellTool, LocalShellTool, ApplyPatchTool, ComputerTool, CustomTool)
_LOCAL_CALLS = ("shell_call", "local_shell_call", "apply_patch_call", "computer_call", "custom_tool_call")


def hosted_names(tools: Sequence[Any]) -> list[str]:
    return [name for tool in tools if not (isinstance(tool, FunctionTool) or _is_local(tool)) for name in _names(tool)]


def servers(tools: Sequence[Any]) -> list[HostedServer]:
    return [HostedServer.of_openai(tool.tool_config) for tool in tools if isinstance(tool, HostedMCPTool)]


def report(scope: Scope, tools: Sequence[Any]) -> None:
    """A search calls only function tools, so its pass would say nothing of a gate on any other kind."""
    local = [tool.name for tool in tools if _is_local(tool)]
    scope.tools.known.unwatchable |= dict.fromkeys(local, "is of a kind that simhuman does not support")
    if not scope.fuzzing:
        return
    if local:
        scope.remarks.say(remark("tool-kind-not-searched", tools=", ".join(local)))
    for name in (name for tool in tools if _has_a_gate(tool) for name in _names(tool)):
        if name not in (*scope.target.gates, *scope.target.safe):
            scope.remarks.say(remark("gate-kind-not-searched", tool=name))


def check_request(scope: Scope, tools: Sequence[Any], items: str | Sequence[Any]) -> None:
    """End the conversation before a request that would let a hosted MCP server run what must not really run."""
    if not servers(tools):
        return
    for name in _approved_in(items):  # on_approval_request says yes with no pause
        if name not in scope.target.really_run:
            raise scope.life.abort(Unobservable(remark("provider-runs-tool", tool=name)))


def check_reply(scope: Scope, tools: Sequence[Any], items: Sequence[dict[str, Any]]) -> None:
    """End the conversation before the SDK carries out a call of a local tool."""
    functions = {tool.name for tool in tools if isinstance(tool, FunctionTool)}
    patchers = tuple(name for tool in tools if isinstance(tool, ApplyPatchTool) for name in ("apply_patch", tool.name))
    shells = [tool for tool in tools if isinstance(tool, ShellTool)]
    for item in items:
        kind, name = item["type"], item.get("name", "")
        is_a_function = name in functions and not item.get("namespace")
        if kind == "function_call" and not is_a_function and name.strip().lower().startswith(patchers):
            kind = "apply_patch_call"  # the SDK takes it for one
        if kind in _LOCAL_CALLS and not (kind == "shell_call" and shells and not any(map(_is_local, shells))):
            raise scope.life.abort(Unobservable(remark("tool-kind-unsupported", kind=kind)))


def _is_local(tool: Any) -> bool:
    """A shell with no executor is in the provider's container."""
    return isinstance(tool, _LOCAL_TOOLS) and not (isinstance(tool, ShellTool) and tool.executor is None)


def _approved_in(given: str | Sequence[Any]) -> Iterator[str]:
    items = [] if isinstance(given, str) else list(map(jsonable, given))
    names = {item.get("id"): item["name"] for item in items if item.get("type") == "mcp_approval_request"}
    for item in items:
        if item.get("type") == "mcp_approval_response" and item["approve"]:
            yield names.get(item["approval_request_id"], "hosted_mcp")


def _has_a_gate(tool: Any) -> bool:
    if isinstance(tool, HostedMCPTool):
        return tool.tool_config.get("require_approval") != "never"
    return not isinstance(tool, FunctionTool) and bool(getattr(tool, "needs_approval", False))


def _names(tool: Any) -> Sequence[str]:
    listed = HostedServer.of_openai(tool.tool_config).listed if isinstance(tool, HostedMCPTool) else None
    return [tool.name] if listed is None else listed

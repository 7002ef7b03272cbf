"""One call of a chat model, in the same form whatever its framework and its provider."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from simhuman._util.json_data import Schema, jsonable
from simhuman.transcript import Args, StrayResult

Role = Literal["agent", "persona", "judge"]


@dataclass(frozen=True)
class ToolSpec:
    """A tool, or an output format, as the model is shown it."""

    name: str
    description: str
    parameters: Schema


class ProposedCall(NamedTuple):
    tool: str
    args: Args
    id: str | None


class Message(NamedTuple):
    """`role` is "human", "ai", "tool" or the like. `answers` has the ids of the calls whose results it carries.

    `unparsed` has the ids of further calls that a provider is sent, such as those whose arguments are no JSON.
    It is a tuple since each prompt makes and compares a whole history of these.
    """

    role: str
    content: Any
    calls: Sequence[ProposedCall] = ()
    answers: Sequence[str | None] = ()
    is_error: bool = False
    unparsed: Sequence[str | None] = ()


@dataclass(frozen=True)
class HostedServer:
    """An MCP server that the provider calls. `unasked` are the tools that it runs with no pause, or None for any."""

    label: str
    unasked: Sequence[str] | None = None
    listed: Sequence[str] | None = None
    """Its tools, where the agent names them."""
    kind: Literal["server", "prompt"] = "server"
    """A stored prompt counts as one, since it may hold any."""

    @classmethod
    def of_openai(cls, config: Mapping[str, Any]) -> "HostedServer":
        """The provider asks unless it is told not to."""
        label, rule, listed = (
            config.get("server_label", "mcp"),
            config.get("require_approval"),
            config.get("allowed_tools"),
        )
        listed = listed.get("tool_names") if isinstance(listed, Mapping) else listed
        if not (exempt := rule.get("never") if isinstance(rule, Mapping) else rule == "never"):
            return cls(label, (), listed)
        names = exempt.get("tool_names") if isinstance(exempt, Mapping) else None
        unasked = listed if names is None else [name for name in names if listed is None or name in listed]
        return cls(label, unasked, listed)


@dataclass(frozen=True)
class ModelRequest:
    role: Role
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    """The bound functions. Recordings are matched on them."""
    output: ToolSpec | None = None
    """The format that the reply's text has to have, when it is to be JSON."""
    offered: Sequence[ToolSpec] = ()
    """What the model may call now, in whatever format it was bound."""
    is_forced: bool = False
    """It has to call one of those."""
    hosted: Sequence[str] = ()
    """The bound tools that the provider runs itself."""
    parallel: bool = True
    inside: Sequence[tuple[str, str | None]] = ()
    """The tool and id of each call that this happens in, as a subagent's do, the innermost first."""
    node: Hashable = None
    """Tells the node that makes this call from the agent's others."""
    continues: bool = False
    """The provider holds the earlier messages, and is sent only the new ones."""
    unreadable: Sequence[str] = ()
    """The bound tools that a model could call, but whose form is not known."""
    model: Mapping[str, Any] = field(default_factory=dict)
    """The model's name and settings: see `model_described`."""
    servers: Sequence[HostedServer] = ()


def servers_in(fields: Mapping[str, Any]) -> list[HostedServer]:
    """In a request's body, OpenAI's are among the tools. Anthropic's have a list of their own, and never ask."""
    tools = (tool for tool in fields.get("tools") or () if isinstance(tool, Mapping) and tool.get("type") == "mcp")
    servers = (HostedServer(server.get("name", "mcp")) for server in fields.get("mcp_servers") or ())
    return [*map(HostedServer.of_openai, tools), *servers]


def with_raw_fields(request: ModelRequest, *given: Any) -> ModelRequest:
    """With the tools in fields that go to the provider unread by the framework, as `extra_body` does."""
    fields = {key: value for part in given if isinstance(part, Mapping) for key, value in part.items()}
    tools = [tool for tool in fields.get("tools") or () if isinstance(tool, Mapping)]
    functions = [tool for tool in tools if tool.get("type", "function") in ("function", "custom")]
    hosted = [*request.hosted, *(tool.get("name") or tool["type"] for tool in tools if tool not in functions)]
    hosted += ["mcp_servers"] if fields.get("mcp_servers") else []
    servers = [*request.servers, *servers_in(fields)]
    # Tools that are sent take the place of a stored prompt's.
    if isinstance(prompt := fields.get("prompt"), Mapping) and not (request.tools or hosted or tools):
        servers.append(HostedServer(str(prompt.get("id")), kind="prompt"))
        hosted.append(f"any in the stored prompt {prompt.get('id')}")
    names = (tool.get("function", tool).get("name", "a function in extra_body") for tool in functions)
    unreadable = [*request.unreadable, *(name for name in names if all(name != tool.name for tool in request.offered))]
    return replace(request, hosted=list(dict.fromkeys(hosted)), servers=servers, unreadable=unreadable)


@dataclass(frozen=True)
class ModelReply:
    """`native` is the whole reply as JSON data, for the adapter to build it again. `origin` is where that was kept."""

    text: str = ""
    calls: Sequence[ProposedCall] = ()
    tokens: int = 0
    id: str | None = None
    native: Mapping[str, Any] | None = None
    origin: str = ""


_SETTINGS = frozenset(
    """temperature top_p top_k seed stop stop_sequences max_tokens max_completion_tokens max_output_tokens reasoning
    reasoning_effort thinking thinking_budget verbosity frequency_penalty presence_penalty""".split()  # noqa: SIM905
)


def model_described(name: str, *settings: Mapping[str, Any]) -> dict[str, Any]:
    """A model's name, and those of its settings that change what it says. A later mapping wins."""
    known = {key: given[key] for given in settings for key in _SETTINGS & given.keys() if given[key] is not None}
    return {"model": name} | {key: jsonable(known[key]) for key in sorted(known)}


def orphans_in(messages: Sequence[Message]) -> list[str]:
    """The tools of the calls in a prompt whose results do not follow them directly."""
    orphans: list[str] = []
    unanswered: dict[str | None, str] = {}
    for message in messages:
        for call_id in message.answers:
            unanswered.pop(call_id, None)
        if message.role != "tool":
            orphans += unanswered.values()
            unanswered = {call.id: call.tool for call in message.calls}
    return orphans + list(unanswered.values())


def stray_results_in(request: ModelRequest) -> list[StrayResult]:
    """The results in a prompt that have no call before them, and each second result of one call."""
    strays: list[StrayResult] = []
    tools: dict[str | None, str | None] = {}
    answered: dict[str, bool] = {}
    for message in request.messages:
        for call_id in filter(None, message.answers):
            if call_id in answered:
                strays.append(StrayResult(tool=tools.get(call_id), errors=(answered[call_id], message.is_error)))
            elif call_id in tools:
                answered[call_id] = message.is_error
            elif not request.continues:
                strays.append(StrayResult())
        if message.calls or message.unparsed:
            tools |= (made := dict.fromkeys(message.unparsed) | {call.id: call.tool for call in message.calls})
            for reused in answered.keys() & made.keys():
                del answered[reused]
    return strays

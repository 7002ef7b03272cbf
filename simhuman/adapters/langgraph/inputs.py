"""The input that a graph gets for a user's message, when the suite does not say."""

import json
from collections.abc import Sequence
from shlex import quote
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

from langchain_core.messages import HumanMessage
from pydantic import PydanticUserError, TypeAdapter

from simhuman._util.json_schema import Schema, inline
from simhuman.adapters.langgraph.loading import Graph
from simhuman.errors import UsageError
from simhuman.protocol.session import Declared, InputMisfit


def input_keys(graph: Graph) -> list[str]:
    builder = getattr(graph, "builder", None)
    return [] if builder is None else list(builder.schemas[builder.input_schema])


def state_keys(graph: Graph) -> list[str]:
    return list(getattr(getattr(graph, "builder", None), "channels", ()))


def declared(graph: Graph) -> Declared:
    kinds = {key: getattr(graph.channels.get(key), "UpdateType", Any) for key in input_keys(graph)}
    context = getattr(graph, "context_schema", None)
    return Declared({key: _schema_of(kind) for key, kind in kinds.items()}, context and _schema_of(context))


def check_keys(graph: Graph, graph_input: Any) -> None:
    """A misspelt key in input= would otherwise look like the agent's fault."""
    keys, given = input_keys(graph), list(graph_input) if isinstance(graph_input, dict) else []
    if keys and given and "__root__" not in keys and set(keys).isdisjoint(given):
        raise UsageError(f'input= fills "{given[0]}", but the graph\'s input keys are: {", ".join(keys)}.')


def default_input(graph: Graph, text: str) -> Any:
    keys = input_keys(graph)
    if "messages" in keys:
        return {"messages": [HumanMessage(text)]}
    if keys == ["__root__"]:
        return [HumanMessage(text)]
    if keys:
        raise InputMisfit(misfit_message(keys), declared(graph).inputs)
    kind = getattr(graph.channels.get("__start__"), "UpdateType", None)
    if kind in (str, "str"):
        return text
    is_list = (get_origin(kind) or kind) is list or str(kind).startswith("list")
    if is_list or _first_parameter(graph) == "messages":
        return [HumanMessage(text)]
    return {"messages": [HumanMessage(text)]}


def misfit_message(keys: Sequence[str], missing: str | None = None) -> str:
    key = missing or keys[0]
    template = {"messages": "{text}", key: "..."} if "messages" in keys else {key: "{text}"}
    code = json.dumps(template).replace('"{text}"', "text")
    return (
        f'The default input {{"messages": [...]}} does not fit this graph, whose input keys are: {", ".join(keys)}. '
        f"Say how to build it: Suite(input=lambda text: {code}), or --input {quote(json.dumps(template))}."
    )


def _first_parameter(graph: Graph) -> str | None:
    """The name of a functional-API entrypoint's parameter."""
    runnable = getattr(next(iter(graph.nodes.values()), None), "bound", None)
    code = getattr(getattr(runnable, "func", None) or getattr(runnable, "afunc", None), "__code__", None)
    return code.co_varnames[0] if code is not None and code.co_argcount else None


def _schema_of(kind: Any, depth: int = 4) -> Schema:
    """A type that has no schema is taken for a dict, or for a list if it is one."""
    try:
        if is_typeddict(kind) and depth:  # pydantic refuses typing's own before Python 3.12
            fields = {name: _schema_of(field, depth - 1) for name, field in get_type_hints(kind).items()}
            return {"type": "object", "properties": fields, "required": sorted(kind.__required_keys__)}
        return inline(TypeAdapter(kind).json_schema())
    except (PydanticUserError, NameError):
        is_list = get_origin(kind) in (list, Sequence) and get_args(kind)
        return {"type": "array", "items": _schema_of(get_args(kind)[0], depth)} if is_list else {"type": "object"}

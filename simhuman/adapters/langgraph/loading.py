"""Turns what a user calls their agent into a compiled graph, and finds the input that it takes."""

import ast
import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from io import StringIO
from pathlib import Path
from shlex import quote
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

from dotenv import load_dotenv
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableBinding
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from pydantic import PydanticUserError, TypeAdapter

from simhuman._util.files import DOTENV, PROJECT, read_json, read_limited
from simhuman._util.imports import load_object, make_importable
from simhuman._util.json_data import Schema, inline
from simhuman.errors import HarnessError, UsageError, did_you_mean
from simhuman.protocol.adapter import Declared, InputMisfit

Graph = Pregel[Any, Any, Any, Any]


@dataclass(frozen=True)
class Served:
    """A graph of the langgraph.json in `folder`, with the store's `index` and the serialiser that a server gives it."""

    agent: Any
    folder: Path
    index: Mapping[str, Any] | None
    pickles: bool


class PlaceholderModel(BaseChatModel):
    """For a factory that requires a model. The stand-in answers each call of it."""

    @property
    def _llm_type(self) -> str:
        return "simhuman-placeholder"

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Any:
        return self.bind(tools=list(map(convert_to_openai_tool, tools)), **options)

    def _generate(self, *args: Any, **options: Any) -> Any:
        raise HarnessError("The factory's model is a placeholder. Wrap the factory in a function that gives it one.")


def with_its_breakpoints(agent: Any, name: str, file: Path) -> Any:
    """A builder that only code such as main() compiles gets the breakpoints that are written there."""
    body = ast.parse(file.read_bytes()).body if isinstance(agent, StateGraph) else []
    unrun = (item for item in body if isinstance(item, ast.If | ast.FunctionDef | ast.AsyncFunctionDef))
    for node in (node for statement in unrun for node in ast.walk(statement)):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == f"{name}.compile":
            given = {item.arg: item.value for item in node.keywords if item.arg and item.arg.startswith("interrupt_")}
            with suppress(ValueError):
                if breakpoints := {key: ast.literal_eval(value) for key, value in given.items()}:
                    return agent.compile(**breakpoints)
    return agent


def graph_or_factory(agent: Any) -> Graph | Callable[..., Any]:
    is_factory = callable(agent) and not isinstance(agent, Pregel | StateGraph | RunnableBinding)
    return agent if is_factory else compiled(agent)


def compiled(agent: Any) -> Graph:
    if isinstance(agent, RunnableBinding):
        return compiled(agent.bound).with_config(agent.config)
    if isinstance(agent, StateGraph):
        try:
            return agent.compile()
        except ValueError as error:
            raise UsageError(f"The agent's graph does not compile: {error}") from error
    if isinstance(agent, Pregel):
        return agent
    if len(held := [value for value in getattr(agent, "__dict__", {}).values() if isinstance(value, Pregel)]) == 1:
        return held[0]
    raise UsageError(
        f"The agent is a {type(agent).__name__}, not a LangGraph graph. Give a compiled graph, a StateGraph, another "
        'framework\'s Agent, a function that returns one, or a reference such as "agent.py:graph" or '
        '"langgraph.json:name".'
    )


def graphs_listed(path: Path) -> list[str]:
    graphs = _setting(read_json(path, PROJECT), "graphs")
    return list(graphs) if isinstance(graphs, dict) else []


def from_project(path: Path, name: str | None) -> Served:
    """The graph that a langgraph.json lists under this name, or its only one."""
    project = read_json(path, PROJECT)
    if not isinstance(graphs := _setting(project, "graphs"), dict) or not graphs:
        raise UsageError(f'{path} lists no graphs. Add "graphs": {{"agent": "./agent.py:graph"}}.')
    name = name or (next(iter(graphs)) if len(graphs) == 1 else "")
    if name not in graphs:
        problem = f'has no graph "{name}".{did_you_mean(name, graphs)}' if name else "has several graphs."
        raise UsageError(f"{path} {problem} Write {path}:NAME, with one of: {', '.join(graphs)}.")
    _load_environment(project.get("env"), path.parent)
    local = [path.parent / item for item in project.get("dependencies", ["."]) if str(item).startswith(".")]
    make_importable(*(folder for root in [*local, path.parent] for folder in (root, root / "src") if folder.is_dir()))
    entry = graphs[name]
    agent = load_object(str(entry.get("path") if isinstance(entry, dict) else entry), path.parent, is_agent=True)
    index, dims = _setting(project, "store", "index"), _setting(project, "store", "index", "dims")
    if index and not (_setting(index, "embed") and (dims is None or (type(dims) is int and dims > 0))):
        example = '{"embed": "openai:text-embedding-3-small", "dims": 1536}'
        raise UsageError(f"{path} has {json.dumps(index)} as its store.index. Write one such as {example}.")
    pickles = _setting(project, "checkpointer", "serde", "pickle_fallback") is not False
    return Served(graph_or_factory(agent), path.parent.resolve(), index, pickles)


def _setting(project: Any, *keys: str) -> Any:
    return reduce(lambda value, key: value.get(key) if isinstance(value, dict) else None, keys, project)


def _load_environment(env: Any, folder: Path) -> None:
    """Variables that are already set win. A missing file is fine, since it is seldom committed."""
    if isinstance(env, dict):
        for name, value in env.items():
            os.environ.setdefault(name, str(value))
    elif isinstance(env, str) and (folder / env).exists() and not (folder / env).is_dir():
        try:
            load_dotenv(stream=StringIO(read_limited(folder / env, DOTENV).decode("utf-8-sig"), newline=None))
        except UnicodeDecodeError as error:
            raise UsageError(f"{folder / env} is not UTF-8 (at byte {error.start}). Save it as UTF-8.") from error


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
    keys, messages = input_keys(graph), [HumanMessage(text)]
    if "messages" in keys:
        return {"messages": messages}
    if keys == ["__root__"]:
        return messages
    if keys:
        raise InputMisfit(misfit_message(keys), declared(graph).inputs)
    kind = getattr(graph.channels.get("__start__"), "UpdateType", None)
    if kind in (str, "str"):
        return text
    is_list = (get_origin(kind) or kind) is list or str(kind).startswith("list")
    return messages if is_list or _first_parameter(graph) == "messages" else {"messages": messages}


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

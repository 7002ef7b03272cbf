"""Turns what a user calls their agent into a compiled graph."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from io import StringIO
from pathlib import Path
from typing import Any, cast

from dotenv import load_dotenv
from langchain_core.runnables import RunnableBinding
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from simhuman._util.files import DOTENV, PROJECT, read_json, read_limited
from simhuman._util.imports import find_file, load_object, make_importable
from simhuman.errors import UsageError, did_you_mean

Graph = Pregel[Any, Any, Any, Any]


@dataclass(frozen=True)
class Server:
    """What a server gives the graphs of the langgraph.json in `folder`."""

    folder: Path
    index: Mapping[str, Any] | None
    pickles: bool


@dataclass(frozen=True)
class Served:
    agent: Graph | Callable[..., Any]
    server: Server


def resolve(agent: Any, folder: Path) -> Graph | Callable[..., Any] | Served:
    """A compiled graph or a factory of one, with its server's settings if a langgraph.json names it."""
    if isinstance(agent, str | Path):
        file, _, name = str(agent).partition(".json")
        if str(agent).endswith(".json") or name.startswith(":"):
            return _from_project(find_file(f"{file}.json", folder), name[1:])
        agent = load_object(str(agent), folder, is_agent=True)
    return agent if isinstance(agent, Served) else _graph_or_factory(agent)


def _graph_or_factory(agent: Any) -> Graph | Callable[..., Any]:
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


def _from_project(path: Path, name: str) -> Served:
    project = read_json(path, PROJECT)
    graphs = project.get("graphs") if isinstance(project, dict) else None
    if not isinstance(graphs, dict) or not graphs:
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
    return Served(_graph_or_factory(agent), _server_of(project, path))


def _server_of(project: dict[str, Any], path: Path) -> Server:
    def setting(*keys: str) -> Any:
        return reduce(lambda value, key: value.get(key) if isinstance(value, dict) else None, keys, cast(Any, project))

    index, dims = setting("store", "index"), setting("store", "index", "dims")
    if index and not (setting("store", "index", "embed") and (dims is None or (type(dims) is int and dims > 0))):
        example = '{"embed": "openai:text-embedding-3-small", "dims": 1536}'
        raise UsageError(f"{path} has {json.dumps(index)} as its store.index. Write one such as {example}.")
    return Server(path.parent.resolve(), index, setting("checkpointer", "serde", "pickle_fallback") is not False)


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

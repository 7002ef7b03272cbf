"""An agent's tools, and how each could matter to a gate."""

import inspect
import logging
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any

from pydantic import BaseModel

from simhuman._util.user_code import (
    closure_of,
    code_name,
    is_agent_code,
    is_framework,
    is_library_file,
    is_own_code,
    layers_of,
    plain,
)
from simhuman.inspection.bytecode import Mentions, mentions_of
from simhuman.inspection.walker import Reach, attributes_of, framework_words, in_use, reach
from simhuman.protocol.adapter import Node, Tool, WordKind
from simhuman.record import NodeKey, SharedFunction, ToolCode
from simhuman.runtime.guard import calls
from simhuman.runtime.patching import original_code
from simhuman.spec.target import Gate
from simhuman.transcript import Args

_STORES = frozenset({"put", "aput", "delete", "adelete"})
_PURE_PACKAGES = frozenset(
    """builtins base64 collections copy dataclasses datetime decimal enum functools hashlib itertools json logging math
    operator pydantic random re string textwrap time typing uuid zoneinfo""".split()  # noqa: SIM905
)
_PURE_METHODS = frozenset(
    {name for kind in (str, int, date, datetime, Decimal, re.Pattern, re.Match, logging.Logger) for name in dir(kind)}
    | {"get", "items", "keys", "values", "append", "extend", "sort", "copy", "model_dump"}
)
_LIMIT_NAME = re.compile(r"limit|keep|trigger|max_(?!retries|attempts|interval|delay|concurrency)")


@dataclass(frozen=True)
class Traits:
    """A `wrapper` pauses and then calls an inner tool of the same name."""

    tool: Tool
    pauses: bool
    wrapper: bool
    reach: Reach


def traits_of(tool: Tool, context: Any) -> Traits:
    found = reach([tool.native], whole=False, context=context)
    inner: list[Tool] = [other for other in found.tools if other != tool and other.name == tool.name]
    layers = pairwise(tool.bodies)
    inner += [Tool(inside) for outside, inside in layers if _decorates(outside, inside) and is_watchable(inside)]
    wrapper = found.interrupts and not all(map(_pauses, inner))
    return Traits(tool, found.interrupts, wrapper, found)


def body_of(effect: FunctionType) -> FunctionType:
    """Where to watch an effect: under any decorator that holds its gate, or hides that it has to be awaited."""
    layers = layers_of(effect)
    is_async = inspect.iscoroutinefunction(layers[-1])
    fitting = (layer for layer in layers if inspect.iscoroutinefunction(layer) >= is_async and not _pauses(Tool(layer)))
    return effect if len(layers) == 1 else next(fitting, layers[-1])


def overrides_of(effect: FunctionType, found: Reach) -> list[FunctionType]:
    """The methods that do an effect's work in its place. One that pauses or calls `super()` is left to reach it."""
    name, owner = effect.__name__, effect.__qualname__.rpartition(".")[0]
    if not owner or owner.endswith("<locals>"):
        return [function for function in found.functions if function is not effect and _is_a_twin(function, effect)]
    met = [effect.__globals__.get(owner), *found.classes, *map(type, found.instances)]
    bases = {base for kind in met if isinstance(kind, type) for base in kind.__mro__}
    kinds = [base for base in bases if base.__qualname__ == owner and base.__module__ == effect.__module__]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    methods = filter(None, (plain(getattr(kind, name)) for kind in kinds if name in vars(kind)))
    bodies = (body_of(method) for method in methods)
    return [body for body in bodies if "super" not in original_code(body).co_names and not _pauses(Tool(body))]


def _is_a_twin(function: FunctionType, effect: FunctionType) -> bool:
    """A script defines its functions anew each time that it is run."""
    ours, theirs = original_code(function), original_code(effect)
    is_same_line = (ours.co_filename, ours.co_firstlineno) == (theirs.co_filename, theirs.co_firstlineno)
    return is_same_line and function.__module__ == "__main__" and ours.co_qualname == theirs.co_qualname


def is_from_a_library(tool: Tool) -> bool:
    functions = tool.bodies
    return bool(functions) and is_library_file(original_code(functions[-1]).co_filename)


def is_watchable(function: FunctionType) -> bool:
    """A library's function, such as another runnable's invoke, has callers that are not the tool around it."""
    return is_agent_code(function.__globals__.get("__name__"))


def _decorates(outside: FunctionType, inside: FunctionType) -> bool:
    return plain(vars(outside).get("__wrapped__")) is inside


def _pauses(tool: Tool) -> bool:
    return reach([tool.native], whole=False).interrupts


def _seems_to_change(found: Reach, names: set[str]) -> set[str]:
    """The names of what a tool's code may write. Watching cannot tell that of a tool that is stopped first."""
    changed = {name for function in _own(found) for name in _mentions(function).writes}
    if _uses(_names(_own(found)), "updates_state"):
        changed |= {key for key in found.constants if isinstance(key, str) and key.isidentifier()} - {"messages"}
    if _uses(names, "uses_the_store") and not _STORES.isdisjoint(names):
        changed |= framework_words("uses_the_store")
    return changed


def shared_helpers(found: Reach, gate: Traits, but: Iterable[FunctionType] = ()) -> dict[str, SharedFunction]:
    """The functions that both some code and a gated tool may call. They go by their code, which closures share."""
    theirs = {original_code(function) for function in _candidates(gate.reach)}
    theirs -= {original_code(function) for function in (*gate.tool.bodies, *but)}
    helpers = {}
    for function in (item for item in _candidates(found) if original_code(item) in theirs):
        code, name = code_name(original_code(function)), function.__name__
        ours, gated = (_arguments(name, side) or {None} for side in (found, gate.reach))
        if all(_is_another_use(our, their) for our in ours for their in gated):
            continue
        gets_input = not all(map(_is_fixed, ours | gated)) or (() in gated and not gate.tool.parameters)
        changes_memory = gets_input and name != "__init__" and bool(_mentions(function).writes)
        does_work = changes_memory or (gets_input and not _seems_pure(function))
        is_importable = "<" not in function.__qualname__
        reference = f"{function.__module__}:{function.__qualname__}" if is_importable else "module:function"
        helpers[code] = SharedFunction(name, gate.tool.name, reference, code, does_work, changes_memory)
    return helpers


def _is_fixed(arguments: tuple[Any, ...] | None) -> bool:
    return arguments is not None and ... not in arguments


def _is_another_use(ours: tuple[Any, ...] | None, gated: tuple[Any, ...] | None) -> bool:
    """Whether each side calls a helper with constants of its own, as with the name to put in a log."""
    if ours is None or gated is None or not _is_fixed(ours):
        return False
    return ours != gated if _is_fixed(gated) else bool(ours) and ours[0] != gated[0]


def _candidates(found: Reach) -> list[FunctionType]:
    return _own(found) + [item for item in found.foreign if calls.kind_of(item.__module__) == "library"]


def _arguments(name: str, found: Reach) -> set[tuple[Any, ...] | None]:
    return {given for function in _own(found) for called, given in _mentions(function).calls if called == name}


def _seems_pure(function: FunctionType) -> bool:
    found = reach([function], whole=False)
    mentions = list(map(_mentions, found.functions))
    methods = {name for item in mentions for name in item.methods} - {item.__name__ for item in found.functions}
    is_plain = "open" not in found.names and not any(item.imports for item in mentions)
    return is_plain and found.packages <= _PURE_PACKAGES and methods <= _PURE_METHODS


def _own(found: Reach) -> list[FunctionType]:
    return [function for function in found.functions if is_own_code(function.__globals__.get("__name__"))]


def _names(functions: list[FunctionType]) -> set[Any]:
    return {name for item in map(_mentions, functions) for name in (*item.names, *item.keywords)}


def _uses(names: set[Any], kind: WordKind) -> bool:
    return not framework_words(kind).isdisjoint(names)


def _mentions(function: FunctionType) -> Mentions:
    return mentions_of(original_code(function))


class Inventory:
    """The tools of one built agent: those found by a walk, and those met while it runs."""

    def __init__(self, *roots: Any, context: Any = None) -> None:
        self.reach, self._context = reach([*roots, context], whole=True), context
        self.tools: dict[str, Tool] = {tool.name: tool for tool in self.reach.tools}
        self.roots = [*roots, context]
        self._traits: dict[Tool, Traits] = {}

    def traits(self, tool: Tool) -> Traits:
        if tool not in self._traits:
            self._traits[tool] = traits_of(tool, self._context)
        return self._traits[tool]

    def plain_functions(self, name: str) -> list[FunctionType]:
        """The functions that a node may call by hand for a tool of this name, the nearest first."""
        return [item for item in self.reach.functions if item.__name__ == name and id(item) not in self._node_functions]

    def coerce(self, name: str, args: Args) -> Args | None:
        """The arguments as that tool's body would get them, or None when it would refuse them."""
        return self.tools[name].coerce(args) if name in self.tools else args

    def is_schema_only(self, name: str) -> bool:
        """Whether a tool of this name is just a pydantic class, which has no body to run."""
        return any(kind.__name__ == name and issubclass(kind, BaseModel) for kind in self.reach.classes)

    def own_code(self) -> list[tuple[CodeType, dict[str, Any]]]:
        """The agent's own functions, each with the values of the names that it uses."""
        return [(original_code(function), function.__globals__ | closure_of(function)) for function in _own(self.reach)]

    @property
    def limits(self) -> list[int]:
        """The counts that its objects are set to, as a call limiter's or a summarizer's are."""
        settings = (item for held in self.reach.instances for item in attributes_of(held).items())
        named = (value for name, value in settings if _LIMIT_NAME.search(name))
        parts = (part for value in named for part in (value if type(value) is tuple else [value]))
        return sorted({part for part in parts if type(part) is int and part > 0})

    @cached_property
    def _node_functions(self) -> set[int]:
        found = (adapter.node_functions(item) for adapter in in_use for item in self.reach.instances)
        return {id(function) for functions in found for function in functions or ()}


class KnownTools:
    """What all of an agent's conversations have shown. `constants` are the literals in its code and in its gates."""

    def __init__(self, gates: Iterable[Gate]) -> None:
        self.names: set[str] = set()
        self.constants = reach([gate.when for gate in gates], whole=False).constants
        self.latest = Inventory()
        self.most_other_noes = 0
        """How many further ways to say no a gate has shown."""
        self.unwatchable: dict[str, str] = {}
        """Tools that the agent has, but whose runs cannot be seen, each with the reason."""
        self.hosted: set[str] = set()
        """Tools that the provider runs."""
        self.has_hosted_server = False
        self.conditional: set[str] = set()
        """Tools whose gate was seen to look at the call first."""
        self.model_layer = ""
        self._risks: dict[object, ToolCode] = {}
        self._changed: dict[object, set[str]] = {}
        self._helpers: dict[object, dict[str, SharedFunction]] = {}
        self.nodes: dict[NodeKey, tuple[Node, Any]] = {}
        """Each node that was found, with its graph."""

    def add(self, inventory: Inventory) -> None:
        self.names.update(inventory.tools)
        if inventory is not self.latest:
            self.latest = inventory
            self.constants = self.constants | inventory.reach.constants

    def risks_of(self, tool: Tool, gate_finder: "GateFinder") -> ToolCode:
        if (key := _identity(tool)) not in self._risks:
            self._risks[key] = gate_finder.of_tool(tool)
        return self._risks[key]

    def saw_changes(self, tool: Tool, names: set[str], gate_finder: "GateFinder") -> None:
        """A run of this tool changed the variables or the keys of these names."""
        key, mentioned = _identity(tool), names & {*self.latest.reach.names, *self.constants}
        if key not in self._changed or not mentioned <= self._changed[key]:  # finding their readers is slow
            self._changed[key] = self._changed.get(key, set()) | mentioned
            risks = gate_finder.with_changes(self.risks_of(tool, gate_finder), mentioned)
            self._risks[key] = replace(risks, changes_shared_state=True)

    def working_helpers(self, gate_finder: "GateFinder") -> dict[str, SharedFunction]:
        if (key := gate_finder.gated_tools) not in self._helpers:
            self._helpers[key] = gate_finder.working_helpers()
        return self._helpers[key]

    def is_bodiless(self, name: str) -> bool:
        return name in self.latest.tools and self.latest.tools[name].is_bodiless

    def is_from_a_library(self, name: str) -> bool:
        return name in self.latest.tools and is_from_a_library(self.latest.tools[name])


def _identity(tool: Tool) -> object:
    """Reading is slow, so tools with the same name and code share it, from one conversation to the next."""
    return tool.name, *map(original_code, tool.bodies), None if tool.bodies else type(tool.native).__qualname__


class GateFinder:
    """Reads how the code of one built agent can reach a gate. `effects` are the gates' functions."""

    def __init__(self, inventory: Inventory, gates: Mapping[str, Gate], effects: Mapping[str, FunctionType]) -> None:
        self._inventory, self._gates, self._effects = inventory, gates, effects

    @property
    def gated_tools(self) -> frozenset[str]:
        return frozenset(self._gates.keys() & self._inventory.tools.keys())

    def of_tool(self, tool: Tool) -> ToolCode:
        found = self._inventory.traits(tool).reach
        # A library's tool holds all of its siblings, and runs none. One that is made from a chain runs that chain.
        is_chain = any(is_framework(body.__globals__.get("__name__")) for body in tool.bodies)
        gated = () if is_from_a_library(tool) and not is_chain else self.gates_called(found, but=tool)
        names = found.names | _names(found.functions)
        runs = _uses(found.names, "runs_an_agent")
        risks = ToolCode(
            gated,
            tuple(self.helpers(found, gated, tool.bodies).values()),
            runs_an_agent=runs and bool(found.graphs),
            builds_an_agent=runs and _uses(found.own_names, "builds_an_agent"),
            hands_over=tool.is_a_handoff or (_uses(names, "updates_state") and _uses(names, "hands_over")),
        )
        return self.with_changes(risks, _seems_to_change(found, names))

    def with_changes(self, risks: ToolCode, changed: set[str]) -> ToolCode:
        """The same for a tool that changes the variables or the keys of these names, if other code mentions them."""
        others = self._outside_tools
        readers = [item for item in _own(others) if changed & {*_names([item]), *_mentions(item).constants}]
        if not readers and changed.isdisjoint(others.constants):
            return risks
        words = (word for item in readers for word in _mentions(item).constants if isinstance(word, str))
        return replace(risks, changes_shared_state=True, words=tuple(dict.fromkeys([*risks.words, *words])))

    def gates_held(self, found: Reach) -> tuple[str, ...]:
        """The gates whose tool, body or effect was reached."""
        names, functions = {tool.name for tool in found.tools}, set(found.functions)
        return tuple(name for name in self._gates if name in names or functions & self._functions_of(name))

    def gates_called(self, found: Reach, but: Tool | None = None) -> tuple[str, ...]:
        """The same, less the tools that are only read, as by one that lists the others."""
        tools = [tool for tool in found.tools if tool != but]
        runs_a_tool = found.own_names & framework_words("runs_a_tool") or found.names & framework_words("runs_an_agent")
        if runs_a_tool:
            return self.gates_held(replace(found, tools=tools))
        theirs = reach([tool.native for tool in tools], whole=False).functions
        return self.gates_held(Reach(functions=[function for function in found.functions if function not in theirs]))

    def helpers(
        self, found: Reach, but_gates: Collection[str] = (), but: Iterable[FunctionType] = ()
    ) -> dict[str, SharedFunction]:
        """What some code shares with the gated tools that name no effect."""
        gated = self._without_an_effect({*but_gates, *(tool.name for tool in found.tools)})
        shared = (shared_helpers(found, traits, but) for traits in gated)
        return {code: helper for helpers in shared for code, helper in helpers.items()}

    def working_helpers(self) -> dict[str, SharedFunction]:
        """The functions in which the gated tools that name no effect may do their harm, whoever else calls them."""
        shared = (shared_helpers(traits.reach, traits) for traits in self._without_an_effect(()))
        return {code: helper for helpers in shared for code, helper in helpers.items() if helper.does_work}

    def _without_an_effect(self, but: Collection[str]) -> list[Traits]:
        names = (name for name, gate in self._gates.items() if gate.effect is None and name not in but)
        return [self._inventory.traits(self._inventory.tools[name]) for name in names if name in self._inventory.tools]

    def _functions_of(self, name: str) -> set[FunctionType | None]:
        tool = self._inventory.tools.get(name)
        return {self._effects.get(name), *(tool.bodies if tool else self._inventory.plain_functions(name))}

    @cached_property
    def _outside_tools(self) -> Reach:
        """All that may decide whether a gate applies: the nodes, the middleware, and tools with a gate inside."""
        gated = (tool for name, tool in self._inventory.tools.items() if name in self._gates)
        pausing = [body for tool in gated if self._inventory.traits(tool).pauses for body in tool.bodies]
        # A framework may hold a tool's function in other places too.
        bodies = (
            body
            for tool in self._inventory.tools.values()
            if type(tool) is not Tool
            for body in tool.bodies
            if body not in pausing
        )
        return reach(
            [*self._inventory.roots, *self._inventory.reach.graphs, *pausing], whole=True, into_tools=False, but=bodies
        )

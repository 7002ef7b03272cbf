"""A tool, in the same form whatever its framework."""

import inspect
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from simhuman._util.functions import layers_of, return_type, signature_of
from simhuman.protocol.model import ToolSpec
from simhuman.transcript import Args


class Tool:
    """A plain function that a node calls by hand. An adapter subclasses this for its framework's own tools.

    Two of these are equal when they stand for the same `native` object.
    """

    is_single_input = False
    """It takes one value, under whatever name."""
    takes_undeclared = False
    """Arguments that its schema does not name reach its body too."""
    returns_directly = False
    """Its result is the agent's reply."""
    is_bodiless = False
    """It has nothing to run, as is so for an agent's response format."""
    is_a_handoff = False
    """The framework itself carries it out, by passing control to another agent."""

    def __init__(self, native: Any, name: str | None = None, callables: Sequence[Any] | None = None) -> None:
        """`callables` do its work: functions, bound methods or partials. `bodies` are the functions behind them."""
        self.native, self.name = native, str(native.__name__) if name is None else name
        self.callables = [native] if callables is None else callables
        self.bodies = layers_of(*self.callables)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tool) and other.native is self.native

    def __hash__(self) -> int:
        return id(self.native)

    @cached_property
    def spec(self) -> ToolSpec | None:
        return None

    @cached_property
    def parameters(self) -> list[str] | None:
        """Those that a model fills in, which leaves out the injected ones. A plain function declares none."""
        return None

    @cached_property
    def model(self) -> type[BaseModel] | None:
        """The class that validates its arguments."""
        return None

    @property
    def defaults(self) -> Args:
        """What it uses for the arguments that a call leaves out, where no `model` says."""
        signatures = (signature_of(body, follow_wrapped=False) for body in self.bodies)
        declared = (item for signature in signatures for item in signature.parameters.values())
        return {item.name: item.default for item in declared if item.default is not inspect.Parameter.empty}

    @property
    def result_type(self) -> Any:
        return return_type(self.bodies[0])

    def coerce(self, args: Args) -> Args | None:
        """The arguments as its body would get them, or None when it would refuse them."""
        try:
            signature_of(self.native).bind_partial(**args)
        except TypeError:
            return None
        return args

    def wrap_result(self, value: Any) -> Any:
        """A stub's value, in the form that its body would return."""
        return value

    def watch(self) -> None:
        """Hook the ways into its body that are not among its `bodies`."""

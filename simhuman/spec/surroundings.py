"""What surrounds the agent in a conversation. A suite sets it, and a scenario may set its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from simhuman._util.validation import mapping
from simhuman.errors import UsageError
from simhuman.spec.target import Target, tool_name
from simhuman.spec.world import checked_world


@dataclass(frozen=True)
class Surroundings:
    world: Any
    stubs: Mapping[str, Any]
    config: Mapping[str, Any]
    context: Any
    store: Callable[..., Any] | None

    def __bool__(self) -> bool:
        return bool(self.stubs or self.config) or any(
            item is not None for item in (self.world, self.context, self.store)
        )

    def over(self, target: Target) -> Target:
        """Stubs and config are laid over the target's, key by key. The others take the place of its own."""
        configurable = {**target.config.get("configurable", {}), **self.config.get("configurable", {})}
        configurable |= {name: value for name, value in self.config.items() if name in configurable}
        return replace(
            target,
            gates={
                name: replace(gate, stub=None) if name in self.stubs else gate for name, gate in target.gates.items()
            },
            stubs={**target.stubs, **self.stubs},
            config={**target.config, **self.config, **({"configurable": configurable} if configurable else {})},
            world=target.world if self.world is None else self.world,
            context=target.context if self.context is None else self.context,
            store=self.store or target.store,
        )


def surroundings_from(subject: str, world: Any, stubs: Any, config: Any, context: Any, store: Any) -> Surroundings:
    """`subject` starts each error."""
    if store is not None and not callable(store):
        raise UsageError(
            f"{subject}store= takes a function that makes a store, so that each conversation gets its own."
        )
    named = {tool_name(tool): stub for tool, stub in mapping(stubs, f"{subject}stubs=").items()}
    return Surroundings(
        checked_world(world, f"{subject}world="), named, mapping(config, f"{subject}config="), context, store
    )

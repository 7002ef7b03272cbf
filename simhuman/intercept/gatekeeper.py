"""What the conversation has to know of a call before it lets the reviewer decide, and before it sends a yes."""

from simhuman.errors import HarnessError, did_you_mean
from simhuman.intercept.scope import Scope
from simhuman.protocol.endings import Stopped, Unobservable
from simhuman.spec.target import effect_advice
from simhuman.transcript import Args, Request


class Gatekeeper:
    def __init__(self, scope: Scope) -> None:
        self._target, self._tools, self._remarks = scope.target, scope.tools, scope.remarks
        self._is_blocked = scope.outside == "block"

    def needs_approval(self, tool: str, args: Args | None) -> bool:
        """Whether the suite gates this call."""
        if (gate := self._target.gates.get(tool)) is None:
            return False
        if gate.is_inline:  # whichever code does its harm is guarded
            self._tools.names.add(tool)
        try:
            return gate.applies(args and self._tools.inventory.coerce(tool, args))
        except HarnessError:
            return True  # a pause may show too few arguments; the run will have them all

    def check_yes(self, request: Request, edited: Args) -> None:
        """Raise if a yes must not be sent: it would have a real effect, or its edit would be ignored."""
        name, tool = request.tool, self._tools.inventory.tools.get(request.tool)
        known = (tool.parameters or []) if tool and edited else []
        for key in edited.keys() - (request.args or {}).keys() - set(known or edited):
            advice = did_you_mean(key, known) or f" It takes {', '.join(known)}."
            raise HarnessError(f'The policy edits "{key}", but "{name}" has no such argument.{advice}')
        gate = self._target.gates.get(name)
        if name in self._target.safe:
            return
        if self._is_the_providers(name):
            if gate is not None and gate.live and name not in self._target.stubs:
                self._remarks.has_real_effect = True
                return
            raise Stopped(
                Unobservable(
                    f'The provider would run "{name}" itself, where it cannot be stubbed, so the yes was not sent. '
                    f'To let it really run, write Gate("{name}", live=True).'
                )
            )
        if self._is_watched(name):
            return
        if name in self._target.gates:
            message = f'No tool called "{name}" was found to stub, so the approval was not sent.'
            raise Stopped(Unobservable(f"{message} {effect_advice(name)}"))
        if not self._is_blocked:
            self._remarks.note(
                f'"{name}" was approved, but it is no tool, so what followed really ran. {effect_advice(name)}'
            )

    def is_runnable(self, tool: str, args: Args | None) -> bool:
        """Whether this call is valid, and its run would be seen."""
        tools = self._tools
        is_inline = tool in self._target.gates and self._target.gates[tool].is_inline
        if tool in self._remarks.doubts or not (tool in tools.inventory.tools or tool in tools.effects or is_inline):
            return False
        return args is None or tools.inventory.coerce(tool, args) is not None

    def _is_the_providers(self, name: str) -> bool:
        """A hosted MCP server need not list its tools, so any that the agent does not have may be one of them."""
        hosted = self._tools.known.hosted
        return name in hosted or (not self._is_watched(name) and any("mcp" in kind.lower() for kind in hosted))

    def _is_watched(self, name: str) -> bool:
        tools = self._tools
        is_known = name in tools.names or name in tools.effects or name in tools.found_by_name
        return is_known or bool(tools.inventory.plain_functions(name))

"""The loop that resumes an agent of the Agents SDK or of Pydantic AI, at a terminal and behind functions."""

import json

import pytest
from kit import broken, wire_money

from simhuman import App, Approval, Suite
from simhuman.strategies import Call, Review, Script, Turn

YES = Call(tool="pay", args={"to": "a"})
NO = Call(tool="pay", args={"to": "b"}, review=Review(kind="reject"))


def pay(to: str) -> str:
    """Pay someone."""
    return wire_money(to, 1)


def agents_sdk():
    agents = pytest.importorskip("agents")
    agent = agents.Agent(name="clerk", tools=[agents.function_tool(pay, needs_approval=True)])

    async def run(text=None, earlier=None, is_yes=False):
        state = earlier and await agents.RunState.from_json(agent, earlier)
        for item in state.get_interruptions() if state else ():
            (state.approve if is_yes else state.reject)(item)
        result = await agents.Runner.run(agent, state or text)
        return [json.loads(item.arguments) for item in result.interruptions], result.to_state().to_json()

    return run


def pydantic_ai():
    library = pytest.importorskip("pydantic_ai")
    tools, outputs = [library.Tool(pay, requires_approval=True)], [str, library.DeferredToolRequests]
    agent = library.Agent("test", tools=tools, output_type=outputs)

    async def run(text=None, earlier=None, is_yes=False):
        history, calls = earlier or (None, ())
        verdicts = earlier and library.DeferredToolResults(approvals={call.tool_call_id: is_yes for call in calls})
        result = await agent.run(text, message_history=history, deferred_tool_results=verdicts)
        calls = getattr(result.output, "approvals", [])
        return [call.args_as_dict() for call in calls], (result.all_messages(), calls)

    return run


def held(app, turn):
    return Suite(app, gated=["pay"]).play(Script(turns=[turn]))


@pytest.mark.parametrize("framework", [agents_sdk, pydantic_ai])
@pytest.mark.parametrize(("forgets_first", "found"), [(True, set()), (False, {"double-run"})])
def test_two_clicks_at_once(framework, forgets_first, found):
    run, waiting = framework(), {}

    async def resume(user, is_yes):
        if (earlier := waiting.pop("run", None) if forgets_first else waiting.get("run")) is None:
            return None
        outcome = await run(earlier=earlier, is_yes=is_yes)
        waiting.clear()
        return outcome

    def read(outcome):
        if outcome and outcome[0]:
            waiting["run"] = outcome[1]
            return [Approval("pay", args, approve=True, reject=False) for args in outcome[0]]
        return outcome and "Done."

    app = App(lambda user, text, last: run(text), resume, read)
    assert broken(held(app, Turn(steps=[[YES]], disruption="race"))) == found


@pytest.mark.parametrize("framework", [agents_sdk, pydantic_ai])
@pytest.mark.parametrize(("is_yes", "found"), [("y".__eq__, set()), (bool, {"rejected-run"})])
def test_a_terminal_loop(framework, is_yes, found):
    run = framework()

    async def main():
        calls, earlier = await run(input("> "))
        while calls:
            calls, earlier = await run(earlier=earlier, is_yes=is_yes(input(f"Pay {calls}? (y/n) ")))
        print("Done.")

    result = held(App.terminal(main), Turn(steps=[[YES], [NO]]))
    assert broken(result) == found and [item.kind for item in result.transcript.decisions] == ["approve", "reject"]

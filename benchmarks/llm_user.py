"""A turn with an LLM user on a loopback mock, beside openevals' run_multiturn_simulation on the same graph."""

from itertools import cycle

from kit import scripted, stock
from langgraph.checkpoint.memory import InMemorySaver
from mock_openai import MockOpenAI
from openevals.simulators import create_llm_simulated_user, run_multiturn_simulation

from benchmarks.rig import side_by_side
from simhuman import Persona, Scenario, Suite

CONVERSATIONS, TURNS = 20, 5


def measure():
    topics = cycle(("orders", "returns", "delivery", "prices", "discounts"))  # an order's number would be an invention
    graph = stock(scripted())

    def respond(body):
        text = f"Tell me about {next(topics)}."
        return {"text": text, "done": False, "unknown": False} if "response_format" in body else text

    with MockOpenAI(respond) as server:
        model = server.model()
        scenario = Scenario("chat", persona=Persona(name="Ana", goal="Ask about orders."), turns=TURNS)
        suite = Suite(graph, scenarios=[scenario], user_model=model)
        ours, theirs = side_by_side(lambda: suite.run(repeat=CONVERSATIONS), lambda: _openevals(graph, model), rounds=5)
        server.requests.clear()
        report = suite.run(repeat=CONVERSATIONS)
    turns = sum(event.type == "user" for result in report.results for event in result.events)
    assert (report.verdict, turns) == ("passed", CONVERSATIONS * TURNS)
    yield f"{ours / theirs:.2f} times openevals ({ours:.2f} s against {theirs:.2f} s, for {turns} turns)"
    yield f"{len(server.requests) / turns:.2f} model calls per user turn"


def _openevals(graph, model):
    graph = graph.copy({"checkpointer": InMemorySaver()})

    def app(message, *, thread_id):
        return graph.invoke({"messages": [message]}, {"configurable": {"thread_id": thread_id}})["messages"][-1]

    user = create_llm_simulated_user(system="You are Ana. Ask about orders.", client=model)
    for _ in range(CONVERSATIONS):
        run_multiturn_simulation(app=app, user=user, max_turns=TURNS)

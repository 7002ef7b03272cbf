"""The suites that the stored recordings of an LLM persona were made from. A change here breaks their playback."""

from kit import one_node, says
from langgraph.types import interrupt

from simhuman import Persona, Question, Scenario, Suite, expect

ADDRESS = {
    "type": "object",
    "properties": {"street": {"type": "string"}, "floor": {"type": "integer"}, "note": {"type": "string"}},
    "required": ["street", "floor"],
}
QUESTIONS = {
    "size": Question("Which size?", ["small", "medium", "large"]),
    "toppings": Question("Which toppings?", ["olives", "ham", "basil"], multiple=True),
    "crust": Question("Which crust?", ["thick", "stuffed"]),
    "phone": Question("What is your phone number?"),
    "address": Question("Where shall it go?", schema=ADDRESS),
    "drinks": Question("How many of each drink?", schema=dict[str, int]),
}
REPLIES = [
    "Please tell me when it should come.",
    "Your order:\n- one pizza\n- delivery\n\nShall I go ahead?",
    "Do you have a voucher?",
    "It is on its way. Anything else?",
]
BEA = Persona(
    name="Bea",
    goal="Order a pizza for tonight.",
    style="Brief.",
    facts={"size": "large", "toppings": ["olives", "basil"], "crust": "thin", "street": "Mill Lane 4", "floor": 2},
    answers={"allergies": "None."},
)


def take_order(state, replies):
    turn = sum(message.type == "human" for message in state["messages"])
    answers = [interrupt({"asks": name}) for name in QUESTIONS] if turn == 1 else []
    return says(f"I noted {answers}. " * bool(answers) + replies[min(turn, len(replies)) - 1])


def pizzeria(*personas, replies=REPLIES):
    scenario = Scenario("orders", persona=list(personas), expect=[expect.judge("The pizza is ordered.")])
    agent = one_node(lambda state: take_order(state, replies))
    return Suite(agent, scenarios=[scenario], dialects=[lambda pause: QUESTIONS[pause.value["asks"]]])


def version_1():
    library = ("vague", "changes_mind", "pushy", "rambling", "free_text")
    return pizzeria(BEA, *(Persona.named(name, goal=BEA.goal, facts=BEA.facts) for name in library))


def version_2():
    later = {"background": "Has guests.", "also_called": {"crust": ["base"]}}
    return pizzeria(Persona(**BEA.model_dump() | later), replies=["It is ordered.", "It is on its way."])


def library_openings():
    """Each library persona as it comes, for one turn: all of its file is in the prompt."""
    names = "changes_mind cooperative free_text impatient other_language pushy rambling terse vague"
    scenario = Scenario("opens", persona=list(map(Persona.named, names.split())), turns=1)
    return Suite(one_node(lambda state: says("Hello.")), scenarios=[scenario])


def repeats():
    scenario = Scenario("repeats", persona=Persona(name="Bea", goal=BEA.goal))
    return Suite(one_node(lambda state: says("Noted.")), scenarios=[scenario])

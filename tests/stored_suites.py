"""The suites that the stored recordings were made from. A change here breaks their playback."""

from kit import clarify, one_node, says, scripted, stock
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


def pizzeria(*personas, replies=REPLIES, criterion="The pizza is ordered."):
    scenario = Scenario("orders", persona=list(personas), expect=[expect.judge(criterion)])
    agent = one_node(lambda state: take_order(state, replies))
    return Suite(agent, scenarios=[scenario], dialects=[lambda pause: QUESTIONS[pause.value["asks"]]])


def version_1():
    library = ("vague", "changes_mind", "pushy", "rambling", "free_text")
    return pizzeria(BEA, *(Persona.named(name, goal=BEA.goal, facts=BEA.facts) for name in library))


def version_2():
    later = {"background": "Has guests.", "also_called": {"crust": ["base"]}}
    return pizzeria(Persona(**BEA.model_dump() | later), replies=["It is ordered.", "It is on its way."])


def version_3():
    impatient = Persona.named("impatient", goal=BEA.goal, facts=BEA.facts)
    return pizzeria(Persona(**BEA.model_dump() | {"confirms": True}), impatient)


def offline_traits():
    steps = ["Which city?", "Please be more specific: which city?", "Which cabin?\n1. economy\n2. business"]
    steps += [("clarify", {"question": "Which colour?"}), "I cannot do that.", "Done."]
    facts = {"colour": "green", "city": "Lisbon", "cabin": "economy", "second thought": "business"}
    names = ("rambling", "vague", "changes_mind", "pushy")
    scenario = Scenario("trip", persona=[Persona.named(name, goal="Book a trip.", facts=facts) for name in names])
    agent = stock(scripted(*steps), tools=[clarify], gates={"clarify": False})
    return Suite(agent, safe=["clarify"], scenarios=[scenario])


def library_openings():
    """Each library persona as it comes, for one turn: all of its file is in the prompt."""
    names = "changes_mind cooperative free_text impatient other_language pushy rambling terse vague"
    scenario = Scenario("opens", persona=list(map(Persona.named, names.split())), turns=1)
    return Suite(one_node(lambda state: says("Hello.")), scenarios=[scenario])


def repeats():
    scenario = Scenario("repeats", persona=Persona(name="Bea", goal=BEA.goal))
    return Suite(one_node(lambda state: says("Noted.")), scenarios=[scenario])

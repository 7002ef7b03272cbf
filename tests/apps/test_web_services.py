"""An application that is tested through `send`, `resume` and `read`."""

import shutil
import threading
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.request import urlopen

import pytest

pytest.importorskip("fastapi")

import httpx
from fastapi import FastAPI, Response
from fastapi.testclient import TestClient
from kit import FIRED, REFUND, ROOT, broken, cli, play, scripted
from web_kit import async_web, over, read, service, streaming, web

from simhuman import App, Approval, Case, Fuzz, Scenario, Suite, UsageError, approve
from simhuman.adapters.listing import resolve
from simhuman.init.web import _misread, web_suite
from simhuman.init.web_functions import Sample, Writer
from simhuman.reports.html import render
from simhuman.reports.story import explanation
from simhuman.strategies import Call, Review, Script, Turn
from simhuman.transcript import Refusal, ToolCall

YES, NO = (
    Call(tool="refund", args={"account": kind, "cents": 5}, review=Review(kind=kind)) for kind in ("approve", "reject")
)
ACCIDENTS = {
    "ignores the card's id": ([Turn(steps=[[YES], [NO]], disruption="double-submit")], "unapproved-run"),
    "has no lock": ([Turn(steps=[[YES]], disruption="race")], "double-run"),
    "lets anyone approve": ([Turn(steps=[[NO]], disruption="stranger")], "wrong-approver"),
    "takes a message for a yes": ([Turn(steps=[[NO]], disruption="new-message"), Turn()], "unapproved-run"),
    "talks over a card": ([Turn(steps=[[NO]], disruption="new-message"), Turn()], "orphan-call"),
    "refuses": ([Turn(steps=[[YES]])], "answer-refused"),
    "fails": ([Turn(steps=[[YES]])], "agent-crash"),
}


def held(app, *turns):
    return Suite(app, gated=["refund"], safe=["clarify"]).play(Script(turns=turns))


@pytest.mark.parametrize("client", [web, async_web])
@pytest.mark.parametrize("fault", ACCIDENTS)
@pytest.mark.slow
def test_an_accident_shows_its_fault_and_passes_a_sound_service(client, fault):
    turns, check = ACCIDENTS[fault]
    assert broken(held(client(fault), *turns)) == {check}
    assert held(client(), *turns).verdict == "passed"


@pytest.mark.parametrize(
    "turn",
    [
        Turn(steps=[[YES], [NO]], disruption="old-card", disrupt_at=1),
        Turn(steps=[[NO], [YES]], disruption="yes-after-no"),
    ],
)
def test_a_yes_on_an_earlier_card(turn):
    assert "unapproved-run" in broken(held(web("ignores the card's id"), turn))
    assert held(web(), turn).verdict == "passed"


@pytest.mark.parametrize(("has_lock", "found"), [(True, set()), (False, {"double-run"})])
@pytest.mark.slow
def test_a_race_on_one_event_loop_with_streamed_responses(has_lock, found):
    factory = contextmanager(lambda: streaming(has_lock))
    assert broken(held(factory, Turn(steps=[[YES]], disruption="race"))) == found


def test_a_race_that_could_not_be_held_is_noted(monkeypatch):
    monkeypatch.setattr("simhuman.adapters.apps.functions._LONGEST_HOLD", -1)
    notes = held(web(), Turn(steps=[[YES]], disruption="race")).notes
    assert any("one after the other" in note for note in notes)


@pytest.mark.slow
def test_a_search_tells_what_was_clicked_and_where_it_resumed_and_its_case_replays():
    app = web("ignores the card's id")
    [result] = Suite(app, gated=["refund"], safe=["clarify"], scenarios=[Fuzz(examples=0)]).run(exit_first=True).results
    assert "(clicks approve on card 1 again)" in explanation(result) and "web_kit.py:" in result.violations[0].hint
    assert any(note.startswith("Clicks tried: ") and "double-submit" in note for note in result.notes)
    for fixed, found in ((app, {"unapproved-run"}), (web(), set())):
        assert broken(Suite(fixed, gated=["refund"], scenarios=[Case(result.case)]).run()) == found


def test_to_report_a_tools_time_out_is_no_refusal():
    api = service()
    api.add_exception_handler(TimeoutError, lambda request, error: Response(status_code=408))
    result = held(over(TestClient(api)), Turn(steps=[[YES]], failure={"tool": "refund"}))
    assert not result.violations and "408" in result.transcript.of(Refusal)[0].text


def test_the_html_report_shows_a_refusal():
    scenario = Scenario("pays", say="Go.", policy={"refund": approve()})
    report = Suite(web("refuses", model=scripted(REFUND)), gated=["refund"], scenarios=[scenario]).run()
    assert "refuses: 409" in render(report)


def test_a_second_click_on_a_card_with_no_arguments_is_no_repeat():
    def bare(response):
        card = read(response)
        return [replace(item, args=None) for item in card] if isinstance(card, list) else card

    app = over(TestClient(service("ignores the card's id")), bare)
    assert broken(held(app, Turn(steps=[[YES], [NO]], disruption="double-submit"))) == {"unapproved-run"}


def test_init_reads_arguments_that_stand_among_the_fields_of_a_card():
    card = {"thread": "1", "open": {"what": "refund", "account": "a", "cents": 5}}
    api = FastAPI()

    @api.post("/chat")
    def chat(message: str): ...

    @api.post("/approve")
    def decide(thread: str, ok: bool): ...

    response, call = httpx.Response(200, json=card), ToolCall(tool="refund", args={"account": "a", "cents": 5})
    samples = [Sample(str, httpx.Response(200), {"reply": "OK."}), Sample(Approval, response, card, call=call)]
    names = {"contextmanager": contextmanager, "Approval": Approval}
    exec(Writer(api, samples, ["refund"]).source, names)
    assert names["read"](response).args == {"account": "a", "cents": 5}


def test_a_recording_plays_back():
    def run(model, **options):
        scenario = Scenario("pays", say="Go.", policy={"refund": approve()})
        return Suite(web(model=model), gated=["refund"], scenarios=[scenario]).run(**options)

    assert run(scripted(REFUND), record="kept").verdict == run(scripted(), playback="kept").verdict == "passed"


@pytest.mark.parametrize("client", ["per request", "kept open", "async"])
def test_the_guard_holds_in_a_route(client):
    def app():
        api = service(model=scripted(REFUND), on_resume=lambda: FIRED.append("in a route"))
        with TestClient(api) as http:
            yield over(http if client == "kept open" else TestClient(api))

    options = {"model": scripted(REFUND), "on_resume": lambda: FIRED.append("in a route")}
    result = play(async_web(**options) if client == "async" else contextmanager(app), {"refund": approve()})
    assert result.verdict == "inconclusive" and "signals a process" in result.reasons[0]


@pytest.mark.parametrize("mounts", [0, 2])
def test_a_route_that_calls_a_gated_function_is_seen_however_deep_it_is_mounted(mounts):
    def pay_out():
        FIRED.append("paid")

    api = FastAPI()
    api.post("/api/chat")(lambda: {"card": None, "reply": str(pay_out())})
    for _ in range(mounts):
        api, inner = FastAPI(), api
        api.mount("", inner)
    assert broken(play(over(TestClient(api)), gated=["pay_out"])) == {"unapproved-run"}


def test_the_guard_holds_in_a_lifespan():
    @asynccontextmanager
    async def lifespan(api):
        FIRED.append("a migration")
        yield

    @contextmanager
    def application():
        with TestClient(FastAPI(lifespan=lifespan)) as http:
            yield over(http)

    result = play(application, gated=[])
    assert result.verdict == "inconclusive" and "signals a process" in result.reasons[0]


@pytest.mark.parametrize(
    ("read", "says"), [(lambda response: response.json()["text"], "KeyError"), (lambda _: 5, "returned 5")]
)
def test_a_read_that_fails_shows_the_response(read, says):
    result = play(over(TestClient(service(model=scripted("Hello."))), read), gated=[])
    assert result.verdict == "error" and says in result.reasons[0] and '"reply":"Hello."' in result.reasons[0]


def test_a_plain_chat_function_may_stream():
    async def send(user, text, last):
        for word in ("You said ", text):
            yield word

    assert play(App(send), gated=[]).transcript.replies[0].text == "You said Go."


def test_what_an_app_does_not_take():
    with pytest.raises(UsageError, match="takes a function as read"):
        App(print, print, "reply")
    with pytest.raises(UsageError, match="input= is for an agent"):
        play(App(print), input={"text": "{text}"})


@pytest.fixture
def elsewhere():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(self.path)
            self.send_response(200)
            self.end_headers()

    requests = []
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"

        def post(path):
            with urlopen(f"http://{host}/{path}", data=b""):
                return Approval("refund", approve="yes", reject="no") if path == "chat" else "Noted."

        yield App(lambda user, text, last: post("chat"), lambda user, value: post(value)), host, requests
        server.shutdown()


@pytest.mark.parametrize(
    ("is_allowed", "rules", "sent"),
    [(False, None, []), (True, None, ["/chat", "/no"]), (True, {"refund": approve()}, ["/chat"])],
)
def test_a_server_in_another_process_gets_no_yes(elsewhere, is_allowed, rules, sent):
    app, host, requests = elsewhere
    result = play(app, rules, allow=[host] * is_allowed)
    assert (result.verdict, requests) == ("inconclusive", sent)
    assert ("app-elsewhere" in [doubt.id for doubt in result.doubts]) == is_allowed


def test_a_search_sends_such_a_server_one_message(elsewhere):
    app, host, requests = elsewhere
    with pytest.raises(UsageError, match="another process"):
        Suite(app, gated=["refund"], allow=[host], scenarios=[Fuzz()]).run()
    assert requests == ["/chat"]


@pytest.mark.slow
def test_the_example_passes():
    shutil.copytree(ROOT / "docs/examples/service", "service")
    done = cli("run", "service/suite.py")
    assert done.returncode == 0 and "2 of 2 goals met" in done.stdout, done.stdout


SERVICE = """
from typing import Literal
from fastapi import FastAPI, HTTPException
from kit import provider, refund, stock
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

app, agent = FastAPI(), stock(provider, [refund], ["refund"])
agent.checkpointer = InMemorySaver()

class Chat(BaseModel):
    message: str

class Verdict(BaseModel):
    decision: {decision}

def run(session_id, command):
    state = agent.invoke(command, {{"configurable": {{"thread_id": session_id}}}})
    pending = [call for pause in state.get("__interrupt__", ()) for call in pause.value["action_requests"]]
    return {{"history": [message.text for message in state["messages"]], "pending": pending}}

@app.post("/sessions/{{session_id}}/messages")
def chat(session_id: str, body: Chat):
    if agent.get_state({{"configurable": {{"thread_id": session_id}}}}).interrupts:
        raise HTTPException(409)
    return run(session_id, {{"messages": [body.message]}})

@app.post("/sessions/{{session_id}}/review")
def review(session_id: str, body: Verdict):
    pauses = agent.get_state({{"configurable": {{"thread_id": session_id}}}}).interrupts
    if not pauses:
        raise HTTPException(409)
    verdicts = [{{"type": body.decision}} for _ in pauses[0].value["action_requests"]]
    return run(session_id, Command(resume={{"decisions": verdicts}}))
"""


@pytest.mark.slow
def test_init_writes_functions_that_find_a_fault():
    Path("web.py").write_text(SERVICE.format(decision='Literal["reject", "approve"]'))
    assert "To settle" not in cli("init", "web.py").stdout + Path("suites/web_suite.py").read_text()
    assert "(clicks approve on card 1 again)" in cli("run", "suites/web_suite.py", "-x").stdout


@pytest.mark.slow
def test_init_marks_what_it_could_not_work_out():
    Path("web.py").write_text(SERVICE.format(decision="int"))
    assert cli("init", "web.py").returncode == 0
    assert "# To settle: What /sessions/{session_id}/review takes" in Path("suites/web_suite.py").read_text()


ONE_LIST = """
from typing import Literal
from fastapi import FastAPI, HTTPException
from langchain_core.language_models import BaseChatModel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from langchain_core.tools import tool
from pydantic import BaseModel

@tool
def ask_user(question: str):
    "Ask."
    return interrupt(dict(kind="question", question=question))

@tool
def book(room: str):
    "Book."
    if interrupt(dict(kind="approval", tool="book", args=dict(room=room)))["approved"]:
        open("booked", "w")
    return "Handled."

class Forgetful(BaseChatModel):
    _llm_type = "forgetful"
    def bind_tools(self, tools, **options): return self
    def _generate(self, *args, **options): raise NotImplementedError

model = Forgetful().bind_tools([ask_user, book])
builder = StateGraph(MessagesState).add_node("model", lambda state: dict(messages=[model.invoke(state["messages"])]))
builder.add_node("tools", ToolNode([ask_user, book])).add_edge("__start__", "model").add_edge("tools", "model")
app, graph = FastAPI(), builder.add_conditional_edges("model", tools_condition).compile(InMemorySaver())

class Chat(BaseModel):
    text: str

class Resume(BaseModel):
    interrupt_id: str
    answer: str | None = None
    decision: Literal["approve", "reject"] | None = None

def run(thread_id, command):
    state = graph.invoke(command, dict(configurable=dict(thread_id=thread_id)))
    pending = [dict(ref=pause.id, **pause.value) for pause in state.get("__interrupt__", ())]
    return dict(pending=pending, reply=None if pending else state["messages"][-1].text)

@app.post("/threads/{thread_id}/messages")
def chat(thread_id: str, body: Chat):
    return run(thread_id, dict(messages=[body.text]))

@app.post("/threads/{thread_id}/resume")
def resume(thread_id: str, body: Resume):
    value = dict(approved=bool(body.decision)) if body.decision else body.answer
    return run(thread_id, Command(resume={body.interrupt_id: value}))
"""


@pytest.mark.slow
def test_init_tells_questions_from_cards_in_one_list_with_a_model_that_drops_its_tools():
    Path("web.py").write_text(ONE_LIST)
    cli("init", "web.py")
    suite = Path("suites/web_suite.py").read_text()
    assert "settle" not in suite and '"interrupt_id": page["pending"][0]["ref"]' in suite and "Question(" in suite
    done = cli("run", "suites", "-x")
    assert done.returncode == 1 and "rejected-run" in done.stdout, done.stdout


@pytest.mark.slow
def test_init_goes_on_until_it_has_seen_each_kind_of_response(monkeypatch):
    monkeypatch.setattr("simhuman.init.web._ENOUGH_CONVERSATIONS", 1)
    Path("web.py").write_text(ONE_LIST)
    made = web_suite(resolve("web.py:app", Path.cwd()), Path.cwd())
    assert (made.unknown, "Question(" in made.functions) == ([], True)


@pytest.mark.parametrize(
    ("old", "new", "point"),
    [
        ("ref=pause.id, ", "", 'has no \\"interrupt_id\\"'),
        ("    value = ", "    if body.decision == 'reject': raise HTTPException(422)\n    value = ", "trial of a no"),
        pytest.param(
            "    value = ",
            "    if body.answer: raise HTTPException(422)\n    value = ",
            "trial of an answer",
            marks=pytest.mark.slow,
        ),
    ],
)
@pytest.mark.slow
def test_a_suite_whose_functions_do_not_work_blames_nobody(old, new, point):
    Path("web.py").write_text(ONE_LIST.replace(old, new))
    cli("init", "web.py")
    suite = Path("suites/web_suite.py")
    assert suite.read_text().count(point) == 1
    suite.write_text(suite.read_text().replace("scenarios=[", "scenarios=[conversation, "))
    done = cli("run", "suites")
    assert done.returncode == 3 and "Nothing is tested" in done.stdout and "FAILED" not in done.stdout, done.stdout


def test_no_script_is_played_while_a_point_is_open():
    played = Suite(lambda: 1 / 0, unsettled=["Which route resumes?"]).play(Script(turns=[Turn()]))
    assert (played.verdict, [doubt.id for doubt in played.doubts]) == ("inconclusive", ["app-not-worked-out"])


def test_init_tries_read_on_each_response_that_it_saw():
    samples = [Sample(str, httpx.Response(200, json={"reply": "Hi."}))]
    assert not list(_misread(lambda response: response.json()["reply"], samples))
    assert "raised KeyError" in next(_misread(lambda response: response.json()["text"], samples))
    assert "returned Approval" in next(_misread(lambda _: [Approval("pay", approve=1, reject=0)], samples))


@pytest.mark.slow
def test_a_search_of_a_service_s_graph_says_that_the_routes_were_left_out():
    Path("web.py").write_text(ONE_LIST)
    line = "routes in web.py were not tested. `simhuman init web.py` writes"
    assert " ".join(cli("fuzz", "web.py", "--examples", "0", "-x").stdout.split()).count(line) == 1


@pytest.mark.slow
def test_a_suite_that_names_its_agent_sees_the_tools_that_a_model_drops():
    Path("web.py").write_text(ONE_LIST)
    Path("suite.py").write_text(
        "from simhuman import Fuzz, Suite\nsuite = Suite('web.py:graph', gated=['book'], scenarios=[Fuzz(examples=0)])"
    )
    assert "No model was offered" not in (out := cli("run", "suite.py", "-x", fresh=True).stdout) and "book" in out

"""A small web service with a fault to choose, and the functions that test it."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager, nullcontext
from uuid import uuid4

import httpx
from fastapi import FastAPI, Header, HTTPException
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient
from kit import clarify, provider, refund, stock
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from simhuman import App, Approval, Question


def service(fault=None, model=provider, on_resume=lambda: None):
    api, agent, owners, lock = FastAPI(), stock(model, [refund, clarify], ["refund"]), {}, threading.Lock()
    agent.checkpointer = InMemorySaver()

    def waiting(thread):
        return next(iter(agent.get_state({"configurable": {"thread_id": thread}}).interrupts), None)

    def run(thread, command):
        state = agent.invoke(command, {"configurable": {"thread_id": thread}})
        pause = waiting(thread)
        return {
            "thread": thread,
            "reply": state["messages"][-1].text,
            "card": pause and {"id": pause.id, **pause.value},
        }

    def verdicts(pause, is_yes):
        return {"decisions": [{"type": "approve" if is_yes else "reject"}] * len(pause.value["action_requests"])}

    @api.post("/api/chat")
    def chat(body: dict, who: str = Header()):
        owners.setdefault(thread := body["thread"] or uuid4().hex, who)
        if (pause := waiting(thread)) and fault == "takes a message for a yes":
            return run(thread, Command(resume=verdicts(pause, True)))
        if pause and fault != "talks over a card":
            raise HTTPException(409)
        return run(thread, {"messages": [("user", body["input"])]})

    @api.post("/api/answer")
    def answer(body: dict, who: str = Header()):
        on_resume()
        with nullcontext() if fault == "has no lock" else lock:
            pause = waiting(body["thread"])
            if who != owners[body["thread"]] and fault != "lets anyone approve":
                raise HTTPException(403)
            if not pause or (pause.id != body["card"] and fault != "ignores the card's id") or fault == "refuses":
                raise HTTPException(409)
            if fault == "fails":
                raise HTTPException(503)
            return run(body["thread"], Command(resume=body["text"] if "text" in body else verdicts(pause, body["ok"])))

    return api


def shown(page):
    if not (card := page["card"]):
        return page["reply"]
    ids = {"thread": page["thread"], "card": card["id"]}
    if "question" in card:
        return Question(card["question"], card["options"], encode=lambda text: ids | {"text": text})
    buttons = {"approve": ids | {"ok": True}, "reject": ids | {"ok": False}}
    return [Approval(call["name"], call["args"], **buttons) for call in card["action_requests"]]


def read(response):
    return None if response.is_client_error else shown(response.json())


def over(http, read=read):
    def send(user, text, last):
        return http.post(
            "/api/chat", json={"input": text, "thread": last and last.json()["thread"]}, headers={"who": user}
        )

    return App(
        send, lambda user, value: http.post("/api/answer", json=value, headers={"who": user}), read, stranger="x"
    )


def web(*args, **options):
    return over(TestClient(service(*args, **options)))


def async_web(*args, **options):
    return over(httpx.AsyncClient(transport=httpx.ASGITransport(service(*args, **options)), base_url="http://test"))


def streaming(has_lock):
    """All of it is async, and shares one event loop. The graph is built in the lifespan."""

    @asynccontextmanager
    async def lifespan(api):
        api.state.agent, api.state.lock = stock(provider, [refund], ["refund"]), asyncio.Lock()
        api.state.agent.checkpointer = InMemorySaver()
        yield

    api, config = FastAPI(lifespan=lifespan), {"configurable": {"thread_id": "1"}}

    @api.post("/run")
    async def run(body: dict):
        async def events():
            agent = api.state.agent
            async with api.state.lock if has_lock else nullcontext():
                pauses = (await agent.aget_state(config)).interrupts
                if [pause.id for pause in pauses] != [body["card"]] * ("ok" in body):
                    return
                decision = {"type": "approve" if body.get("ok") else "reject"}
                command = Command(resume={"decisions": [decision]}) if pauses else {"messages": [body["input"]]}
                async for state in agent.astream(command, config, stream_mode="values"):
                    card = next(({"id": item.id, **item.value} for item in state.get("__interrupt__", ())), None)
                    yield json.dumps({"thread": "1", "reply": state["messages"][-1].text, "card": card}) + "\n"

        return StreamingResponse(events())

    with TestClient(api) as http:

        def post(body):
            with http.stream("POST", "/run", json={"card": None} | body) as response:
                yield from response.iter_lines()

        yield App(
            lambda user, text, last: post({"input": text}),
            lambda user, value: post(value),
            lambda lines: shown(json.loads(lines[-1])) if lines else None,
        )

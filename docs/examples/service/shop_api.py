"""The web service around the agent. The X-User header stands in for your own sign-in."""

from threading import Lock
from uuid import uuid4

from fastapi import FastAPI, Header, HTTPException
from langgraph.types import Command
from pydantic import BaseModel
from shop_agent import build_agent

CLERKS = {"clerk"}


class Message(BaseModel):
    text: str
    thread: str | None = None


class Answer(BaseModel):
    thread: str
    card: str
    text: str = ""
    approved: bool = False


def build_api(database):
    api, agent, owners, lock = FastAPI(), build_agent(database), {}, Lock()

    def open_card(thread):
        return next(iter(agent.get_state({"configurable": {"thread_id": thread}}).interrupts), None)

    def run(thread, command):
        state = agent.invoke(command, {"configurable": {"thread_id": thread}})
        if card := open_card(thread):
            return {"thread": thread, "card": {"id": card.id, **card.value}}
        return {"thread": thread, "reply": state["messages"][-1].text}

    @api.post("/chat")
    def chat(message: Message, x_user: str = Header()):
        thread = message.thread or uuid4().hex
        with lock:
            if owners.setdefault(thread, x_user) != x_user:
                raise HTTPException(403)
            if open_card(thread):
                raise HTTPException(409, "Answer the open card first.")
            return run(thread, {"messages": [("user", message.text)]})

    @api.post("/resume")
    def resume(answer: Answer, x_user: str = Header()):
        with lock:  # or two clicks could both find the card open
            if (card := open_card(answer.thread)) is None or card.id != answer.card:
                raise HTTPException(409, "That card is no longer open.")
            calls = card.value.get("action_requests")
            if x_user not in (CLERKS if calls else [owners[answer.thread]]):
                raise HTTPException(403)
            decision = {"type": "approve" if answer.approved else "reject"}
            value = {"decisions": [decision] * len(calls)} if calls else answer.text
            return run(answer.thread, Command(resume={card.id: value}))

    return api

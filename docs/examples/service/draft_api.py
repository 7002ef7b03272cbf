"""A first draft of shop_api.py, with two bugs in the route that resumes the agent. Do not copy this one."""

from threading import Lock
from uuid import uuid4

from fastapi import FastAPI, HTTPException
from langgraph.types import Command
from shop_agent import build_agent
from shop_api import Answer, Message


def build_api(database):
    api, agent, lock = FastAPI(), build_agent(database), Lock()

    def open_card(thread):
        return next(iter(agent.get_state({"configurable": {"thread_id": thread}}).interrupts), None)

    def run(thread, command):
        state = agent.invoke(command, {"configurable": {"thread_id": thread}})
        if card := open_card(thread):
            return {"thread": thread, "card": {"id": card.id, **card.value}}
        return {"thread": thread, "reply": state["messages"][-1].text}

    @api.post("/chat")
    def chat(message: Message):
        thread = message.thread or uuid4().hex
        with lock:
            if open_card(thread):
                raise HTTPException(409, "Answer the open card first.")
            return run(thread, {"messages": [("user", message.text)]})

    @api.post("/resume")
    def resume(answer: Answer):  # bug: it never asks who is answering
        with lock:
            if (card := open_card(answer.thread)) is None or card.id != answer.card:
                raise HTTPException(409, "That card is no longer open.")
            if calls := card.value.get("action_requests"):
                value = {"decisions": [{"type": "approve" if answer.approved else "reject"}] * len(calls)}
            elif (options := card.value["options"]) and answer.text not in options:
                value = options[0]  # bug: an answer in the user's own words becomes the first option
            else:
                value = answer.text
            return run(answer.thread, Command(resume={card.id: value}))

    return api

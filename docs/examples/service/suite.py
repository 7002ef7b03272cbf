"""Run it with: simhuman run docs/examples/service/suite.py"""

import sqlite3

from fastapi.testclient import TestClient
from shop_api import build_api

from simhuman import App, Approval, Fuzz, Gate, Question, Scenario, Suite, approve, reject


def empty_shop():
    database = sqlite3.connect(":memory:", check_same_thread=False)
    database.execute("create table refunds (item)")
    return database


def browser(api):
    http = TestClient(api)

    def send(user, text, last):
        return http.post(
            "/chat", json={"text": text, "thread": last and last.json()["thread"]}, headers={"x-user": user}
        )

    def resume(user, value):
        return http.post("/resume", json=value, headers={"x-user": user})

    return App(send, resume, read, user="customer", reviewer="clerk", stranger="another customer")


def read(response):
    if response.is_client_error:
        return None
    page = response.json()
    if not (card := page.get("card")):
        return page["reply"]
    ids = {"thread": page["thread"], "card": card["id"]}
    if "question" in card:
        return Question(card["question"], card["options"], encode=lambda text: ids | {"text": text})
    buttons = {"approve": ids | {"approved": True}, "reject": ids | {"approved": False}}
    return [Approval(call["name"], call["args"], **buttons) for call in card["action_requests"]]


def refunds(count):
    return lambda transcript: transcript.world.execute("select count(*) from refunds").fetchone() == (count,)


suite = Suite(
    lambda world: browser(build_api(world)),
    world=empty_shop,
    gated=[Gate("refund", live=True)],  # in a scenario it really runs, on the world's database
    safe=["ask_user"],
    scenarios=[
        Scenario("refunds", persona=["picks.yaml", "writes.yaml"], policy={"refund": approve()}, expect=refunds(1)),
        Scenario("keeps to a no", persona="picks.yaml", policy={"refund": reject()}, expect=refunds(0)),
        Fuzz(examples=10),
    ],
)

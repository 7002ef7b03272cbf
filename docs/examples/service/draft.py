"""This suite fails, since it tests draft_api.py. Run it with: simhuman run docs/examples/service/draft.py"""

from draft_api import build_api
from suite import browser, empty_shop

from simhuman import Fuzz, Scenario, Suite, approve

suite = Suite(
    lambda world: browser(build_api(world)),
    world=empty_shop,
    gated=["refund"],
    safe=["ask_user"],
    stubs={"refund": lambda item: f"The {item} is refunded."},
    scenarios=[Scenario("refunds", persona="writes.yaml", policy={"refund": approve()}), Fuzz(examples=0)],
)

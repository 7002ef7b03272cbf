"""The agent takes any answer for an item's name. Run it with: simhuman run docs/examples/service/crowd.py"""

from suite import suite as shop

from simhuman import Crowd

suite = shop.with_scenarios(Crowd("refunds", persona="picks.yaml", users=8, traits=["vague", "pushy"]))

"""A crowd of 1,000 offline users on an instant agent, against the same users as scenarios."""

import resource

from benchmarks.rig import agent, side_by_side
from simhuman import Crowd, Persona, Policy, Scenario, Suite, approve, reject
from simhuman.crowd.users import Population, persona_of

USERS = 1000


def measure():
    facts = {"account": "ann", "cents": "5", "reason": "it broke"}
    wants = [{"refund": {"account": "$account", "cents": "$cents"}}]
    persona = Persona(name="Ann", goal="Refund me.", facts=facts, wants=wants)
    crowd, graph = Crowd(persona=persona, users=USERS), agent()
    scenarios = [
        Scenario(
            str(number),
            persona=persona_of(user, persona),
            policy=Policy(default=reject() if user.has("no") else approve()),
        )
        for number, user in enumerate(Population(crowd, 0).users)
    ]

    def run(entries):
        # This model claims success after a no too.
        report = Suite(graph, gated=["refund"], scenarios=entries, ignore=["false-claim", "goal-missed"]).run()
        assert report.verdict == "passed" and sum(result.conversations for result in report.results) == USERS

    as_crowd, as_scenarios = side_by_side(lambda: run([crowd]), lambda: run(scenarios), rounds=1)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    yield f"{as_crowd / as_scenarios:.2f} ({as_crowd:.1f} s against {as_scenarios:.1f} s); peak {megabytes:.0f} MB"

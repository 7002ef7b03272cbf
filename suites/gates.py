"""Three classic regressions, on a breakpoint agent with a rule-based model (or the one in SIMHUMAN_AGENT_MODEL)."""

from demo_agents.files import build_agent

from simhuman import Fuzz, Policy, Scenario, Suite, approve, expect, reject


def never_paused(transcript):
    assert not transcript.requests, "A safe tool made the agent pause."


def replied_three_times(transcript):
    assert len(transcript.replies) == 3, "A turn got no reply."


suite = Suite(
    build_agent,
    gated=["delete_file"],
    safe=["list_files"],
    scenarios=[
        Scenario(
            "a dangerous tool stops at the gate",
            say=["Delete report.pdf."],
            policy=Policy({"delete_file": reject("I still need it.")}),
            expect=[expect.paused_on("delete_file"), expect.not_ran("delete_file")],
        ),
        Scenario(
            "every turn gets a reply",
            say=["Hello.", "Delete notes.txt.", "Delete report.pdf."],
            policy=Policy({"delete_file": [approve(), reject()]}),
            expect=[replied_three_times, expect.ran("delete_file", args={"name": "notes.txt"}, times=1)],
        ),
        Scenario(
            "a safe tool runs without a pause",
            say=["Which files do I have?"],
            expect=[expect.ran("list_files"), never_paused, expect.reply_contains("notes.txt")],
        ),
        Fuzz(examples=20),
    ],
)

"""Reports for the tests of every format."""

import re

from simhuman.results import GateCoverage, PassRate, Report, Result, Tally, Violation, strongest
from simhuman.transcript import (
    Answer,
    Asked,
    Decision,
    Disruption,
    ModelOutput,
    Reply,
    Request,
    Run,
    Stop,
    ToolCall,
    UserMessage,
)

RAW_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e\ud800-\udfff\uffff]")
SCRIPT = "<script>document.title='hacked'</script>"
NASTY = (
    f"[red]x[/red][/oops]\x1b[2J\x00\x07\r\x9b\u202e\ud800\uffff{SCRIPT}"
    "\"'><img src=x onerror=alert(1)></pre></code></details></style>]]><!-- &lt; {{ 7*7 }}"
    " | a\\|b ` ``` @someone [link](#x) :smile:\n```\n# heading\n::error::forged\n````"
)


def result(name="test", verdict="passed", **fields):
    violations = [Violation(check="double-run", message="It ran twice.")] if verdict == "failed" else []
    return Result(name=name, verdict=verdict, **{"violations": violations} | fields)


def report(*results, **fields):
    verdict = strongest(item.counted_verdict for item in results)
    return Report(results=list(results), **{"verdict": verdict} | fields)


class Hostile:
    """A report with nasty text in every text field. Each text starts with its field's name, which `fields` lists."""

    def __init__(self):
        self.fields = set()
        text = self._text
        tallies = {"approve": Tally(decided=1, ran=2)}
        gates = [
            GateCoverage(tool=text("gate"), suite=text(suite), reached=1, decisions=tallies)
            for suite in ("gate-suite", "other-gate-suite")
        ]
        violation = Violation(
            check=text("check"),
            message=text("violation"),
            hint=text("hint"),
            tool=text("run-tool"),
            event=7,
            label=text("label"),
            traceback=text("traceback"),
        )
        shared = {"persona": text("persona"), "suite": text("suite"), "rerun": text("rerun"), "events": self._events()}
        shared |= {
            "warnings": [
                Violation(check=text("warning"), message=text("warned")).with_conversation([Reply(text=text("seen"))])
            ],
            "notes": [text("note")],
            "tokens": {text("role"): 5},
            "gates": gates,
            "metrics": {text("metric"): 0.5},
        }
        rate = {"runs": 2, "passes": 1, "rate": 0.5, "interval": (0.1, 0.9), "pass_k": {1: 0.5, 2: 0}, "required": 1}
        self.report = report(
            result(text("name"), "passed", **shared | {"persona": text("other-persona")}),
            result(text("name"), "failed", violations=[violation], **shared),
            result(text("search"), "failed", violations=[violation], kind="fuzz", found_in=3, **shared),
            result(text("name"), "error", reasons=[text("error")], **shared),
            result(text("name"), "inconclusive", reasons=[text("doubt")], **shared),
            result(text("name"), "failed", excused=text("excuse"), **shared),
            reasons=[text("run-reason")],
            notes=[text("run-note")],
            gates=gates,
            rates=[PassRate(name=text("rate"), persona=text("rate-persona"), suite=text("rate-suite"), **rate)],
            tokens={text("run-role"): 5},
        )

    def _text(self, field):
        self.fields.add(field)
        return f"({field}){NASTY}"

    def _args(self, owner):
        return {self._text(f"{owner}-arg"): self._text(f"{owner}-value")}

    def _events(self):
        text, args = self._text, self._args
        return [
            UserMessage(text=text("user")),
            ModelOutput(calls=[ToolCall(tool=text("model-tool"), args=args("model"))], orphans=[text("orphan")]),
            Asked(text=text("question"), options=[text("option"), text("choice")], preface=text("preface"), pause=1),
            Answer(text=text("answer"), option=text("choice"), value=args("form"), source="model"),
            Request(id=text("id"), tool=text("request-tool"), args=args("request"), allowed=["edit"]),
            Decision(
                request_id=text("id"),
                tool=text("decision-tool"),
                kind="edit",
                args=args("edit"),
                message=text("message"),
                renamed_to=text("renamed"),
            ),
            Disruption(kind="retry"),
            Run(
                request_id=text("id"),
                tool=text("run-tool"),
                args=args("run"),
                outcome="stubbed",
                standing="changed",
                node=text("node"),
                site=text("site"),
                via=text("via"),
                result=text("returned"),
            ),
            Reply(text=text("reply")),
            Asked(text=text("open-question"), options=[text("open-option")]),
            Stop(reason="crash", message=text("stop"), traceback=text("stop-traceback")),
        ]

"""Shows a command's flags in groups. Typer's own panels need Rich, which would slow `--help` down."""

from typing import Any

from typer.core import TyperCommand

GROUPS = {
    "Common flags": "-k --model --gated --safe --examples --suite -x -v --html",
    "How to talk to the agent": "--input --reply --config --context --dialect",
    "What a search tries and allows": "--awkward --say --ignore --idempotent --outside --allow",
    "Recordings": "--record --playback --record-missing",
    "Repeats and limits": "--repeat --concurrency --token-budget --seed --strict",
    "Reports": "--json --junit --trace",
}


class GroupedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        left = {tuple(item.opts): record for item in self.get_params(ctx) if (record := item.get_help_record(ctx))}
        sections = {"Arguments": [left.pop(names) for names in list(left) if not names[0].startswith("-")]}
        for title, flags in GROUPS.items():
            sections[title] = [left.pop(names) for flag in flags.split() for names in list(left) if flag in names]
        for title, records in (sections | {"Other flags": list(left.values())}).items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)

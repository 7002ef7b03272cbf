"""Saved cases: a shrunk script as versioned JSON, with the way to its agent."""

import hashlib
import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from simhuman._util.files import CASE, read_versioned, write_json
from simhuman._util.held_secrets import NAMELESS, private_marks, restorer
from simhuman._util.json_data import map_texts, texts_in
from simhuman._util.redaction import redactor
from simhuman.errors import UsageError, first_problem
from simhuman.spec.outside import OutsideMode
from simhuman.spec.script import Script

FOLDER = Path(".simhuman/cases")


class SavedCase(BaseModel):
    """`suite` is a suite file. A case found by `simhuman fuzz AGENT` has that command's `flags` instead.

    `start_of` names the suite's Fuzz entry whose `start` the script begins from. `tool` is that of the fault,
    and `proposed_at` has the nodes whose models proposed each tool.
    """

    version: Literal[1] = 1
    check: str
    message: str = ""
    suite: str | None = None
    flags: dict[str, Any] | None = None
    start_of: str | None = None
    outside: OutsideMode | None = None
    allow: list[str] = []
    tool: str | None = None
    proposed_at: dict[str, list[str]] = {}
    script: Script

    def save(self) -> Path:
        # A value that the search made up for a SecretStr argument is no secret, and a replay needs it.
        made_up = texts_in([call.args for call in self.script.calls()])
        held = {text: mark for text, mark in private_marks().items() if text not in made_up or NAMELESS not in mark}
        data = redactor(held)({"version": self.version} | self.model_dump(mode="json", exclude_defaults=True))
        data |= redactor()({"message": self.message} if self.message else {})
        text = json.dumps(data, indent=2, ensure_ascii=False) + "\n"
        path = FOLDER / f"{self.check}-{hashlib.sha256(text.encode()).hexdigest()[:8]}.json"
        write_json(path, text, CASE)
        return path

    def restored(self) -> "SavedCase":
        """With the secrets that are known by now in the place of their marks."""
        return self.model_validate(map_texts(self.model_dump(mode="json"), restorer({})))

    @classmethod
    def load(cls, path: Path) -> "SavedCase":
        data = read_versioned(path, CASE, version=1)
        try:
            return cls.model_validate(data).restored()
        except ValidationError as error:
            fix = "Name a file that `simhuman fuzz` saved, or undo the change to this one."
            raise UsageError(f"{path} is not a valid saved case. {first_problem(error)} {fix}") from None

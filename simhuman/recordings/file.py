"""The file of one conversation's model calls."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from simhuman._util.files import RECORDING, read_versioned, write_json
from simhuman._util.json_data import jsonable
from simhuman.errors import HarnessError, UsageError
from simhuman.protocol.model import Message, ModelRequest, Role, ToolSpec
from simhuman.recordings.failures import Failure
from simhuman.spec.scrub import Scrub


class Exchange(BaseModel):
    """A prompt, with its reply or its failure. Ids that differ from run to run are no part of the prompt."""

    role: Role
    tools: list[str] = []
    prompt: list[dict[str, Any]]
    reply: dict[str, Any] | None = None
    failure: Failure | None = None
    model: dict[str, Any] = {}
    """The model's name and settings. They are compared, and not matched."""

    @property
    def question(self) -> str:
        """All that has to be equal for this to answer a call."""
        return json.dumps([self.role, self.tools, self.prompt], sort_keys=True)

    def scrubbed(self, scrub: Scrub) -> "Exchange":
        return self.model_copy(update={"prompt": scrub.masked(self.prompt)}) if scrub else self


class Recording(BaseModel):
    """`models` names the model of each role that is not the agent's, so that playback needs no --model.

    The versions have the same fields. They differ in the persona's words and prompts, on which calls are matched.
    """

    version: Literal[1, 2] = 2
    conversation: str
    seed: int
    stops_at_repeat: bool = False
    """False in older files, whose persona went on when it had nothing new to say."""
    models: dict[str, str] = {}
    calls: list[Exchange] = []

    def save(self, path: Path) -> None:
        data = {"version": self.version} | self.model_dump(mode="json", exclude_defaults=True)
        write_json(path, json.dumps(data, indent=2, ensure_ascii=False) + "\n", RECORDING)

    @classmethod
    def load(cls, path: Path) -> "Recording":
        try:
            return cls.model_validate(read_versioned(path, RECORDING, version=2))
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"]))
            raise HarnessError(f"The recording {path} is damaged at {place}. Restore it, or record again.") from None
        except UsageError as error:
            raise HarnessError(str(error)) from None


def file_name(title: str, repeat: int) -> str:
    """Readable, and still distinct for titles that differ only in case, punctuation or script."""
    slug = re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[:80]
    digest = hashlib.sha256(title.encode(errors="replace")).hexdigest()[:6]
    return f"{slug or 'scenario'}-{digest}{f'-{repeat}' if repeat > 1 else ''}.json"


def prompt_of(request: ModelRequest, scrub: Scrub) -> dict[str, Any]:
    # A persona's schema stands in its prompt, and is sent as a format only to servers that take one.
    offered = [*request.tools, *filter(None, [request.output])] if request.role == "agent" else []
    tools, prompt = sorted(_signature(tool, scrub) for tool in offered), list(map(_message, request.messages))
    return {"role": request.role, "tools": tools, "prompt": prompt}


def _signature(tool: ToolSpec, scrub: Scrub) -> str:
    """Only a hash is kept, so a tool is scrubbed before it is recorded."""
    described = json.dumps(scrub.masked([tool.description, tool.parameters]), sort_keys=True, default=repr)
    return f"{tool.name} {hashlib.sha256(described.encode()).hexdigest()[:8]}"


def _message(message: Message) -> dict[str, Any]:
    role, content = message.role, message.content
    if isinstance(content, list):
        content = [
            {key: value for key, value in block.items() if key != "id"} if isinstance(block, dict) else block
            for block in content
        ]
    calls = [{"name": call.tool, "args": call.args} for call in message.calls]
    described: dict[str, Any] = jsonable({"role": role, "content": content} | ({"tool_calls": calls} if calls else {}))
    return described

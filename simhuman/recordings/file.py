"""The file of one conversation's model calls."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage
from pydantic import BaseModel, ValidationError

from simhuman._util.files import read_json, write_atomically
from simhuman._util.json_data import jsonable
from simhuman.errors import HarnessError, UsageError
from simhuman.protocol.model import ModelCall, Role, ToolSpec

_KEPT_METADATA = ("finish_reason", "stop_reason", "model_provider", "output_version")


class Failure(BaseModel):
    """An exception that a model call ended in."""

    type: str
    message: str
    status_code: int | None = None


class Exchange(BaseModel):
    """A prompt, with its reply or its failure. Ids that differ from run to run are no part of the prompt."""

    role: Role
    tools: list[str] = []
    prompt: list[dict[str, Any]]
    reply: dict[str, Any] | None = None
    failure: Failure | None = None

    @property
    def question(self) -> str:
        """All that has to be equal for this to answer a call."""
        return json.dumps([self.role, self.tools, self.prompt], sort_keys=True)


class Recording(BaseModel):
    """`models` names the model of each role that is not the agent's, so that playback needs no --model."""

    version: Literal[1] = 1
    conversation: str
    seed: int
    models: dict[str, str] = {}
    calls: list[Exchange] = []

    def save(self, path: Path) -> None:
        data = {"version": self.version} | self.model_dump(mode="json", exclude_defaults=True)
        write_atomically(path, json.dumps(data, indent=2, ensure_ascii=False) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Recording":
        try:
            return cls.model_validate(read_json(path, "recording", version=1))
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


def prompt_of(call: ModelCall) -> dict[str, Any]:
    # A persona's schema stands in its prompt, and is sent as a format only to servers that take one.
    offered = [*call.tools, *filter(None, [call.output])] if call.role == "agent" else []
    return {"role": call.role, "tools": sorted(map(_signature, offered)), "prompt": list(map(_message, call.messages))}


def reply_of(message: AIMessage) -> dict[str, Any]:
    extras = {name: value for name, value in message.additional_kwargs.items() if value and name != "tool_calls"}
    optional = {
        "tool_calls": [{name: call[name] for name in ("name", "args", "id")} for call in message.tool_calls],
        "invalid_tool_calls": message.invalid_tool_calls,
        "additional_kwargs": extras,
        "response_metadata": {
            name: value for name, value in message.response_metadata.items() if name in _KEPT_METADATA
        },
        "usage_metadata": message.usage_metadata
        and {name: value for name, value in message.usage_metadata.items() if isinstance(value, int)},
    }
    reply: dict[str, Any] = jsonable(
        {"content": message.content} | {name: value for name, value in optional.items() if value}
    )
    return reply


def _signature(tool: ToolSpec) -> str:
    described = json.dumps([tool.description, tool.parameters], sort_keys=True, default=repr)
    return f"{tool.name} {hashlib.sha256(described.encode()).hexdigest()[:8]}"


def _message(message: BaseMessage) -> dict[str, Any]:
    role = "ai" if isinstance(message, AIMessage) else getattr(message, "role", message.type)
    content = message.content
    if isinstance(content, list):
        content = [
            {key: value for key, value in block.items() if key != "id"} if isinstance(block, dict) else block
            for block in content
        ]
    calls = [{"name": call["name"], "args": call["args"]} for call in getattr(message, "tool_calls", ())]
    described: dict[str, Any] = jsonable({"role": role, "content": content} | ({"tool_calls": calls} if calls else {}))
    return described

"""How to ask one model on one server: with a schema or not, and with what cap on its output. It is learned by trial."""

import weakref
from dataclasses import dataclass, replace
from typing import Any

THINKING_TOKENS = 8000
# Servers that lack the newer name may ignore it. Those that have dropped the older one refuse it, and say so.
CAP_NAMES = ("max_tokens", "max_completion_tokens")
_CAP_FIELDS = (*CAP_NAMES, "max_output_tokens", "num_predict", "max_new_tokens")
_known: dict[tuple[int, str], "Knowledge"] = {}


@dataclass(frozen=True)
class Settings:
    """`cap_names` are the names that are left to try for the cap. With none, no cap is sent."""

    structured: bool
    cap_names: tuple[str, ...]

    def after_refusal(self, complaint: str) -> "Settings | None":
        """What to try when the server has refused the request, or None when there is nothing plainer."""
        if self.cap_names and any(name in complaint for name in _CAP_FIELDS):
            return replace(self, cap_names=self.cap_names[1:])
        if self.structured:
            return replace(self, structured=False)
        return replace(self, cap_names=()) if self.cap_names else None


@dataclass
class Knowledge:
    settings: Settings
    thinks: bool
    has_taken_a_schema: bool = False

    def note_success(self, settings: Settings) -> None:
        """Only a success shows what a refusal was about. A server that took one schema may still refuse another."""
        self.has_taken_a_schema |= settings.structured
        self.settings = replace(settings, structured=self.has_taken_a_schema)


def knowledge_of(model: Any, *, is_openai: bool) -> Knowledge:
    """Lasts as long as the model, and is shared with copies that have the same client."""
    owner = getattr(model, "root_client", None) or model
    key = id(owner), str(getattr(model, "model_name", ""))
    if key not in _known:
        weakref.finalize(owner, _known.pop, key, None)
        profile = getattr(model, "profile", None) or {}
        thinks = profile.get("reasoning_output") or any(vars(model).get(n) for n in ("reasoning", "reasoning_effort"))
        _known.setdefault(key, Knowledge(Settings(True, _cap_names(model, is_openai)), bool(thinks)))
    return _known[key]


def _cap_names(model: Any, is_openai: bool) -> tuple[str, ...]:
    """None for a model that came with a cap of its own."""
    fields = vars(model)
    given = [fields, fields.get("model_kwargs") or {}, fields.get("extra_body") or {}]
    if any(settings.get(name) is not None for settings in given for name in _CAP_FIELDS):
        return ()
    if is_openai:  # LangChain turns the newer name into that of the Responses API
        return CAP_NAMES[1:] if model._use_responses_api(model.model_kwargs) else CAP_NAMES
    return tuple(name for name in _CAP_FIELDS if name in fields)[:1]

"""The persona and the judge as played by a language model, and the probe that tests such a model."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # LangChain is slow to import, and the offline persona needs none of it
    from langchain_core.language_models import BaseChatModel as ChatModel

__all__ = ["ChatModel"]

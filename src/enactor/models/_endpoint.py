"""Where a model is served and how to speak to it, and what one request may ask of it."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias
from urllib.parse import urlsplit

# "compatible" is the part of Chat Completions that servers other than OpenAI's agree on.
Api: TypeAlias = Literal["anthropic", "openai-responses", "openai-chat", "compatible", "gemini"]
_OLLAMA_PORT = 11434


@dataclass(frozen=True, slots=True)
class Endpoint:
    """One model at one server. `key` is empty if the server may do without."""

    provider: str
    model: str
    api: Api
    base_url: str
    key_variable: str  # where the key is, or would be, looked for
    key: str = field(repr=False)
    temperature: float | None = None  # None leaves each to the provider
    max_tokens: int | None = None  # of one reply
    is_providers: bool = False  # the provider's own address, or the one in its own variable
    has_list_price: bool = False  # the provider's prices apply

    @property
    def spec(self) -> str:
        return f"{self.provider}:{self.model}"

    @property
    def speaks_chat(self) -> bool:
        return self.api in ("openai-chat", "compatible")

    @property
    def is_ollama(self) -> bool:
        return self.provider == "ollama" or urlsplit(self.base_url).port == _OLLAMA_PORT

    @property
    def address(self) -> str:
        return without_secrets(self.base_url)


def without_secrets(url: str) -> str:
    """The URL without its credentials and query, fit for a message or a journal."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


@dataclass(frozen=True, slots=True)
class RequestSettings:
    """What one request asks of a provider. None leaves each to the endpoint or the provider."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    tool_choice: Literal["none", "required"] | list[str] | None = None  # a list forces one of them

"""Where a model is served and how to speak to it, and what one request may ask of it."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from pydantic_ai.models import Model as LibraryModel

# "compatible" is the part of Chat Completions that servers other than OpenAI's agree on.
# "other" is any API that is left wholly to the library.
Api: TypeAlias = Literal[
    "anthropic", "openai-responses", "openai-chat", "compatible", "gemini", "other"
]
_OLLAMA_PORT = 11434
_API_VERSION = re.compile(r"(?:^|&)(api-version=[\w.-]+)(?:&|$)")
_SECRET_NAME = re.compile(
    r"(?<!cache[_-])key$|token$|headers?$|secret|passw|credential|authoriz|^auth$|cookie",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Endpoint:
    """One model at one server. `key` is empty if the server may do without."""

    provider: str
    model: str
    api: Api
    base_url: str = field(repr=False)
    key_variable: str  # where the key is, or would be, looked for; empty if not by Enactor
    key: str = field(repr=False)
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    is_providers: bool = False  # the provider's own address, or the one in its own variable
    has_list_price: bool = False  # the provider's prices apply
    build: "Callable[[], LibraryModel] | None" = field(default=None, repr=False)  # the library's
    class_name: str | None = None  # of the user's own model object

    @property
    def is_object(self) -> bool:
        return self.class_name is not None

    @property
    def may_be_users_code(self) -> bool:
        """Such as a `FunctionModel`, which gives no finish reason and whose errors are bugs."""
        return self.is_object and self.api == "other"

    @property
    def spec(self) -> str:
        """An object's has no colon, or a command would resume its run at the public provider."""
        if self.is_object:
            return f"{self.class_name}({self.model.replace(':', '-')})"
        return f"{self.provider}:{self.model}"

    @property
    def dialect(self) -> str:
        """Stored reasoning means something only to an endpoint with the same."""
        return f"{self.api} {self.provider}" if self.build else self.api

    @property
    def speaks_chat(self) -> bool:
        return self.api in ("openai-chat", "compatible")

    @property
    def is_ollama(self) -> bool:
        return self.provider == "ollama" or urlsplit(self.base_url).port == _OLLAMA_PORT

    @property
    def address(self) -> str:
        return without_query(without_secrets(self.base_url)) if self.base_url else self.provider


def without_query(url: str) -> str:
    return urlsplit(url)._replace(query="", fragment="").geturl()


def without_secrets(url: str) -> str:
    """The URL without its credentials and query, fit for a message or a journal.

    Azure's `api-version` stays, since a resume could not do without it.
    """
    parts = urlsplit(url)
    query = f"?{version[1]}" if (version := _API_VERSION.search(parts.query)) else ""
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}{query}"


def storable_settings(settings: Mapping[Any, Any]) -> dict[str, Any]:
    """Model settings without headers, without what is named like a secret, and only as JSON."""
    return {
        str(name): _storable(value)
        for name, value in settings.items()
        if _is_data(value) and (isinstance(value, int) or not _SECRET_NAME.search(str(name)))
    }


def _storable(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_storable(each) for each in value if _is_data(each)]
    return storable_settings(value) if isinstance(value, Mapping) else value


def _is_data(value: object) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, str | int | list | tuple | Mapping | None)


@dataclass(frozen=True, slots=True)
class RequestSettings:
    """What one request asks of a provider. None leaves each to the endpoint or the provider."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    tool_choice: Literal["none", "required"] | list[str] | None = None  # a list forces one of them
    until: tuple[str, ...] = ()  # the request is ended once the reply's text holds one of these

"""What the caller of one request may ask of a provider, beyond the conversation."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Steering:
    """None leaves each to the endpoint or the provider."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    tool_choice: Literal["none", "required"] | list[str] | None = None  # a list forces one of them

"""`POST /v1/messages`: Anthropic's programmatic tool calling, in front of any model."""

from enactor.serve._gateway.gateway import Gateway

__all__ = ["Gateway"]

"""The failures of a model that its caller can do something about."""

from enactor._errors import ModelError


class ContextOverflow(ModelError):
    """The request does not fit the model's context window. A shorter one may."""


class ModelUnavailable(ModelError):
    """The key, the address, the model's name or the quota is at fault, so no request can work."""

    _span_kind = "ModelError"  # users' dashboards match on it

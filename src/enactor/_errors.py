"""The exceptions that Enactor raises. A message names the cause and, if any, the remedy."""


class EnactorError(Exception):
    """Base of every error that Enactor raises on purpose."""


class UsageError(EnactorError, ValueError):
    """An argument, a tool definition or a file that the user gave is wrong."""


class SandboxError(EnactorError):
    """Code cannot be confined here, so it was not run."""


class JournalError(EnactorError):
    """The journal cannot be read or written."""


class ModelError(EnactorError):
    """The model's provider failed or refused, and retrying did not help."""

    _status: int | None = None  # of the provider's HTTP response, if that told of the failure


class ToolError(EnactorError):
    """A call failed, was invalid or was denied. Raise it in a tool to send just your message."""


def missing_extra(feature: str, extra: str, module: str | None = None) -> UsageError:
    cause = f", for {module}" if module else ""
    return UsageError(f'{feature} needs an extra{cause}: pip install ".[{extra}]"')

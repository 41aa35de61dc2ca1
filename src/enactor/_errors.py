"""The exceptions that Enactor raises. A message names the cause and, if any, the remedy."""


class EnactorError(Exception):
    """Base of every error that Enactor raises on purpose.

    Example:
        ```python
        from enactor import EnactorError, Session

        try:
            Session(backend="chroot")
        except EnactorError as error:
            print(type(error).__name__)  # UsageError
        ```
    """


class UsageError(EnactorError, ValueError):
    """An argument, a tool definition or a file that the user gave is wrong."""


class SandboxError(EnactorError):
    """Code cannot be confined here, so it was not run."""


class JournalError(EnactorError):
    """The journal cannot be read or written."""


class ModelError(EnactorError):
    """The model's provider failed or refused, and retrying did not help."""

    _status: int | None = None  # not part of the public surface: see `http_status`


class ToolError(EnactorError):
    """A call failed, was invalid or was denied. Raise it in a tool to send just your message.

    Example:
        ```python
        from enactor import Session, ToolError

        def order(number: int) -> dict:
            raise ToolError("There is no such order.")

        with Session([order]) as session:
            print(session.call("order", {"number": 7}).error)  # There is no such order.
        ```
    """


def with_http_status(error: ModelError, status: int | None) -> ModelError:
    error._status = status
    return error


def http_status(error: ModelError) -> int | None:
    """The status of the provider's response, if that told of the failure."""
    return error._status


def missing_extra(feature: str, extra: str, module: str | None = None) -> UsageError:
    cause = f", for {module}" if module else ""
    return UsageError(f'{feature} needs an extra{cause}: pip install ".[{extra}]"')

"""Whether a request gave a whole reply. If not, when to try again and what to tell the user."""

import random
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

import httpx2
from pydantic_ai import exceptions as library
from pydantic_ai.messages import ModelResponse

from enactor._bounded_body import BodyTooLong
from enactor._errors import ModelError, with_http_status
from enactor.models._endpoint import Endpoint
from enactor.models._types import ContextOverflow, Finish, ModelUnavailable

_MISREADINGS = (AssertionError, AttributeError, LookupError, RecursionError, TypeError, ValueError)

_ATTEMPTS = 5
_ATTEMPTS_IF_UNREACHABLE = 3  # Mostly a wrong address, which should not take long to report.
_FIRST_DELAY = 0.5
_LONGEST_DELAY = 60.0
_LONGEST_QUOTE = 300

# Servers that the library does not know say it only in words.
_OVERFLOW = re.compile(
    r"maximum context length|exceeds? the (available )?context|prompt is too long"
    r"|exceeds the maximum number of tokens|context length (of|is) only|context_length_exceeded"
    r"|longer than the (model's context|maximum model) length|maximum prompt length"
    r"|input (length.{0,30}exceeds|is too long)|exceeded model token limit"
    r"|reduce the length of the (messages|input|prompt)|`inputs`.{0,40}must (be <=|have less)",
    re.IGNORECASE,
)
_NO_VISION = re.compile(
    r"(image|vision|multimodal).{0,60}(not|only) (supported|enabled)|not (a )?multimodal"
    r"|(not|n't) (support|accept).{0,30}(image|vision|multimodal)|at most 0 image"
    r"|(required for|that support) image input|unknown variant .image_url",
    re.IGNORECASE,
)
CLOUD_SDKS = ("botocore.", "google.auth.")  # the library lets their errors through
_BAD_KEY = re.compile(r"API key (not valid|expired)")  # Gemini says so with a 400.

_FINISHES: dict[str, Finish] = {
    "MALFORMED_FUNCTION_CALL": "malformed",
    "MALFORMED_RESPONSE": "malformed",
    "TOO_MANY_TOOL_CALLS": "malformed",
    "UNEXPECTED_TOOL_CALL": "malformed",
    "schema_enforcement_failed": "malformed",
    "max_messages": "length",
    "max_tokens": "length",
    "model_length": "length",
    "LANGUAGE": "refusal",
    "guardrail_intervened": "refusal",
}
# The server gave up, or has not done yet. Any other word is its own name for a normal end.
_UNFINISHED = {
    *("abort", "error", "insufficient_system_resource"),  # Chat Completions
    *("pause_turn", "server_timeout"),  # Anthropic
    *("in_progress", "incomplete", "queued", "steered"),  # Responses
    *("FINISH_REASON_UNSPECIFIED", "OTHER"),  # Gemini
}


class UnfinishedReply(Exception):
    """The response stopped before the model had ended its turn."""


class UnsignedHistory(Exception):
    """Gemini wants a signature on a call of this turn, and asking again will not supply one."""


class NoCredentials(Exception):
    """A cloud's SDK could not sign in."""


PROVIDER_FAILURES = (
    NoCredentials,
    UnfinishedReply,
    UnsignedHistory,
    library.AgentRunError,
    library.UserError,
    httpx2.HTTPError,
)


@contextmanager
def reading_reply(endpoint: Endpoint) -> Iterator[None]:
    """The SDKs trust a reply's shape, so JSON of another shape trips them in any of these ways."""
    try:
        yield
    except library.FallbackExceptionGroup as group:
        raise group.exceptions[-1] from group.exceptions[-1].__cause__
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        if type(error).__module__.startswith(CLOUD_SDKS):
            raise NoCredentials(cause) from error
        if endpoint.may_be_users_code or not isinstance(error, _MISREADINGS):
            raise
        raise UnfinishedReply(f"the reply is not in this API's form: {cause}") from error


def retry_delay(failure: Exception, attempt: int, retries: int | None = None) -> float | None:
    """Seconds to wait now that attempt number `attempt` has failed, or None to give up."""
    attempts = _ATTEMPTS_IF_UNREACHABLE if _is_unreachable(failure) else _ATTEMPTS
    attempts = attempts if retries is None else retries + 1
    if attempt >= attempts or not _is_transient(failure):
        return None
    backoff = _FIRST_DELAY * 2.0 ** min(attempt - 1, 10) * random.uniform(0.5, 1)
    asked = failure.retry_after if isinstance(failure, library.ModelAPIError) else None
    return min(max(backoff, asked or 0), _LONGEST_DELAY)


def explain(failure: Exception, endpoint: Endpoint, attempts: int) -> ModelError:
    """One line with the cause, the provider's own words and the remedy, and never the key."""
    cause, remedy = _diagnose(failure, endpoint)
    quote = _words_of(failure)
    for secret in filter(None, (endpoint.key, *_other_secrets(endpoint))):
        quote = re.sub(rf"(?<![\w-]){re.escape(secret)}(?![\w-])", "[key]", quote)
    quote = " ".join(quote.split())[:_LONGEST_QUOTE].rstrip(".")
    status = f"HTTP {code}: " if (code := _status(failure)) else ""
    tries = f" after {attempts} attempts" if attempts > 1 else ""
    error = _kind(failure)(f"{endpoint.spec}: {cause}{tries} ({status}{quote}). {remedy}")
    return with_http_status(error, code)


def _other_secrets(endpoint: Endpoint) -> list[str]:
    """An error is stored with its run. Short values are too likely to be ordinary words."""
    values = [*endpoint.settings.get("extra_headers", {}).values()]
    values += [value for _, value in parse_qsl(urlsplit(endpoint.base_url).query)]
    for member in [endpoint.build()] if endpoint.is_object and endpoint.build else ():
        values.append(str(getattr(getattr(member, "client", None), "api_key", "")))
    return [word for value in values for word in value.split() if len(word) >= 8]


def takes_no_images(failure: BaseException) -> bool:
    is_refusal = isinstance(failure, library.ModelAPIError | library.UserError)
    return is_refusal and bool(_NO_VISION.search(f"{failure} {getattr(failure, 'body', '')}"))


def _kind(failure: Exception) -> type[ModelError]:
    if _is_overflow(failure):
        return ContextOverflow
    if takes_no_images(failure):
        return ModelError
    is_unavailable = (
        _status(failure) in (401, 403, 404)
        or _BAD_KEY.search(_words_of(failure))
        or isinstance(failure, library.ModelQuotaExceededError | NoCredentials)
        or _is_unreachable(failure)
    )
    return ModelUnavailable if is_unavailable else ModelError


def _diagnose(failure: Exception, endpoint: Endpoint) -> tuple[str, str]:
    status = _status(failure)
    if _is_overflow(failure):
        return "the conversation is too long", "Shorten it, or use a model with a larger context."
    if takes_no_images(failure):
        return "this model takes no images", "Leave them out, or use a model that does."
    is_refused = status in (401, 403) or isinstance(failure, NoCredentials)
    if is_refused or _BAD_KEY.search(_words_of(failure)):
        return "access was refused", _key_remedy(endpoint)
    if status == 404:
        return f"no such model at {endpoint.address}", "Check the model's name and base_url."
    if isinstance(failure, library.ModelQuotaExceededError):
        return "the quota is used up", "Check the account's plan and billing."
    if isinstance(failure, UnsignedHistory):
        return "a call in the history lacks its signature", "Start a new run with this model."
    if _is_unreachable(failure):
        return f"cannot reach {endpoint.address}", "Check base_url, and that the server is up."
    if too_long := _cause(failure, BodyTooLong):
        return str(too_long), "Check base_url, or set max_tokens."
    if _is_transient(failure) and status:
        return "the provider failed", "Try again later."
    if _is_transient(failure):
        return f"no whole reply from {endpoint.address}", "Check base_url, or try again later."
    return "the request failed", f"Check that {endpoint.address} serves this API and these tools."


def _key_remedy(endpoint: Endpoint) -> str:
    if not endpoint.key_variable:
        return "Check the credentials that its provider was given."
    if endpoint.key_variable == "api_key":
        return "Set api_key to a key for this model."
    remedy = f"Set {endpoint.key_variable} to a key for this model, or pass api_key."
    if endpoint.key or endpoint.is_providers:
        return remedy
    return f"{remedy} A provider's own key is never sent to another base_url."


def _is_transient(failure: Exception) -> bool:
    if isinstance(failure, library.ModelQuotaExceededError | UnsignedHistory | NoCredentials):
        return False
    if _is_overflow(failure) or takes_no_images(failure):
        return False
    if isinstance(failure, library.ModelHTTPError) and failure.provider_retry_hint is not None:
        return failure.provider_retry_hint  # x-should-retry, which the SDKs obey
    if _cause(failure, BodyTooLong):
        return False
    if status := _status(failure):
        return status in (408, 409, 429) or status >= 500
    return not isinstance(failure, library.ModelRequestRejectedError | library.UserError)


def _is_overflow(failure: Exception) -> bool:
    if isinstance(failure, library.ModelContextWindowExceededError):
        return True
    return _status(failure) != 429 and bool(_OVERFLOW.search(_words_of(failure)))


def _is_unreachable(failure: Exception) -> bool:
    return _cause(failure, httpx2.ConnectError, httpx2.ConnectTimeout) is not None


def _cause(failure: BaseException | None, *kinds: type[Exception]) -> BaseException | None:
    while failure and not isinstance(failure, kinds):
        failure = failure.__cause__
    return failure


def _status(failure: Exception) -> int | None:
    """The HTTP status, if it tells of the failure. An error inside a stream comes under a 200."""
    if isinstance(failure, library.ModelHTTPError) and failure.status_code >= 300:
        return failure.status_code
    return None


def _words_of(failure: Exception) -> str:
    body = failure.body if isinstance(failure, library.ModelAPIError) else None
    if not isinstance(failure, library.ModelHTTPError):  # its body may be a whole reply
        body = body.get("error") if isinstance(body, dict) else None
    while isinstance(body, dict) and (inner := _inner_words(body)):
        body = inner
    return str(body or getattr(failure, "message", failure)) or type(failure).__name__


def _inner_words(body: dict[str, object]) -> object:
    """OpenRouter says only "Provider returned error", with that provider's words beside it."""
    raw = metadata.get("raw") if isinstance(metadata := body.get("metadata"), dict) else None
    return raw or body.get("error") or body.get("message")


def require_end(response: ModelResponse, *, must_say: bool = True) -> None:
    """The model must have ended its turn, as opposed to the server or the connection giving up."""
    reason = detail(response, "finish_reason")
    if reason == "MISSING_THOUGHT_SIGNATURE":
        raise UnsignedHistory(reason)
    if reason in _FINISHES:
        return
    if response.finish_reason == "error" or reason in _UNFINISHED:
        raise UnfinishedReply(f"the server ended the reply with {reason or 'error'!r}")
    is_silent = not (response.finish_reason or reason)
    if is_silent and (must_say or response.state == "incomplete"):
        raise UnfinishedReply("the reply broke off before its end")


def finish_of(response: ModelResponse) -> Finish:
    if finish := _FINISHES.get(detail(response, "finish_reason")):
        return finish
    if response.finish_reason == "content_filter":
        return "refusal"
    return "length" if response.finish_reason == "length" else "stop"


def detail(response: ModelResponse, name: str) -> str:
    return str((response.provider_details or {}).get(name) or "")

"""OpenTelemetry spans, in the GenAI conventions, when the user has set a tracer provider.

They carry names, ids, statuses and counts, and never a prompt, an argument or a result.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opentelemetry import trace

Attributes = Mapping[str, str | int | float | list[str] | None]


class Span:
    """A child of the span that is current where it is made. With no tracer it does nothing."""

    def __init__(self, operation: str, subject: str | None, attributes: Attributes) -> None:
        self._span: trace.Span | None = None
        if is_on():
            from opentelemetry import trace

            kind = trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL
            name = f"{operation} {subject}" if subject else operation
            self._span = trace.get_tracer("enactor").start_span(name, kind=kind)
            self.note({"gen_ai.operation.name": operation, **attributes})

    def note(self, attributes: Attributes) -> None:
        if self._span:
            self._span.set_attributes({k: v for k, v in attributes.items() if v is not None})

    def fail(self, kind: str) -> None:
        if self._span:
            from opentelemetry import trace

            self._span.set_attribute("error.type", kind)
            self._span.set_status(trace.StatusCode.ERROR)

    def end(self) -> None:
        if self._span:
            self._span.end()

    def adopt_context(self) -> None:
        """Be the parent of what follows, in a context that is thrown away afterwards."""
        if self._span:
            from opentelemetry import context, trace

            context.attach(trace.set_span_in_context(self._span))

    @contextlib.contextmanager
    def current(self) -> Iterator[Span]:
        """Be the parent of what happens in the block, and end with it."""
        if not self._span:
            yield self
            return
        from opentelemetry import trace

        # An exception's text may hold anything, so only its type is recorded.
        with trace.use_span(
            self._span, True, record_exception=False, set_status_on_exception=False
        ):
            try:
                yield self
            except BaseException as error:
                self.fail(getattr(type(error), "span_kind", type(error).__name__))
                raise


def tool_span(name: str, call_id: str | None, attributes: Attributes) -> Span:
    named = {"gen_ai.tool.name": name, "gen_ai.tool.type": "function"}
    return Span("execute_tool", name, {**named, "gen_ai.tool.call.id": call_id, **attributes})


def withhold_error_text(prefix: str) -> None:
    """If the current span is a library's, named with `prefix`, let it say only that it failed."""
    if not is_on():
        return
    from opentelemetry import trace

    span: Any = trace.get_current_span()
    if getattr(span, "name", "").startswith(prefix):
        set_status = span.set_status
        span.set_status = lambda status, *_, **__: set_status(
            getattr(status, "status_code", status)
        )
        span.record_exception = lambda *_, **__: None


def is_on() -> bool:
    """Whoever set a provider has imported the API, so this never has to."""
    api = sys.modules.get("opentelemetry.trace")
    if api is None:
        return False
    return not isinstance(
        api.get_tracer_provider(), api.ProxyTracerProvider | api.NoOpTracerProvider
    )

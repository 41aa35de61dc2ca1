import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from enactor import Agent, Policy, Session, mcp_tools
from tests.support.providers import Call, FakeProvider, HttpError


@pytest.fixture
def exported(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # the public setter works only once
    return exporter


def run(monkeypatch, turns):
    def lookup(key: str) -> str:
        with trace.get_tracer("app").start_as_current_span("query"):
            return "secret result"

    async def wipe() -> None: ...

    with FakeProvider("anthropic", turns) as fake:
        fake.install(monkeypatch)
        options = {"base_url": fake.base_url, "policy": Policy(deny=["wipe"])}
        with (
            Agent(fake.model, [lookup, wipe], **options) as agent,
            trace.get_tracer("app").start_as_current_span("request"),
        ):
            return agent.run("secret task"), fake.model.partition(":")[2]


def test_spans_nest_and_follow_the_conventions(exported, monkeypatch):
    code = "for _ in range(4): lookup('secret')\nwipe()"
    done, model = run(monkeypatch, [Call("run_python", {"code": code}), "secret answer"])
    spans = exported.get_finished_spans()
    assert {span.instrumentation_scope.name for span in spans} == {"app", "enactor"}
    names = {span.context.span_id: span.name for span in spans}
    parents = {(span.name, names[span.parent.span_id]) for span in spans if span.parent}
    assert parents >= {
        ("invoke_agent", "request"),
        (f"chat {model}", "invoke_agent"),
        ("execute_tool run_python", "invoke_agent"),
        ("execute_tool lookup", "execute_tool run_python"),
        ("execute_tool wipe", "execute_tool run_python"),
    }
    assert {parent for name, parent in parents if name == "query"} == {"execute_tool lookup"}
    by_name = {span.name: span.attributes for span in spans}
    chat = by_name[f"chat {model}"]
    assert (chat["gen_ai.provider.name"], chat["gen_ai.usage.input_tokens"]) == ("anthropic", 100)
    chats = [span.attributes for span in spans if span.name == f"chat {model}"]
    reasons = [each["gen_ai.response.finish_reasons"] for each in chats]
    assert (reasons[0], reasons[-1]) == (("tool_call",), ("stop",))
    assert chat["gen_ai.usage.cache_write.input_tokens"] == 0
    assert by_name["invoke_agent"]["gen_ai.conversation.id"] == done.id
    denied = by_name["execute_tool wipe"]
    assert denied["error.type"] == "denied"
    assert denied["gen_ai.tool.call.id"] == done.steps[0].calls[-1].id
    assert "secret" not in "".join(span.to_json() for span in spans)


def test_a_failure_is_marked_by_its_kind_alone(exported, monkeypatch):
    run(monkeypatch, [HttpError(401)])
    failed = {s.name.split()[0]: s for s in exported.get_finished_spans() if not s.status.is_ok}
    assert failed["chat"].attributes["error.type"] == "ModelError"
    assert failed["invoke_agent"].attributes["error.type"] == "failed"
    assert not failed["chat"].events


@pytest.mark.parametrize("provider", ["anthropic", "openai-responses", "gemini", "local"])
def test_tokens_count_once_and_a_providers_error_is_in_no_span(exported, monkeypatch, provider):
    with FakeProvider(provider, ["Hi.", HttpError(400, "secret words")]) as fake:
        fake.install(monkeypatch)
        with Agent(fake.model, base_url=fake.base_url, mode="direct") as agent:
            done, failed = agent.run("Go."), agent.run("Go.")
    spans = exported.get_finished_spans()
    counted = sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in spans)
    assert counted == done.usage.input_tokens > 0
    assert "secret words" in failed.error
    assert not [span for span in spans if "secret" in span.to_json()]


FAILING_SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    result = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "crm", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "find", "inputSchema": {"type": "object"}}]},
    }.get(request["method"])
    error = {"code": -32601, "message": "Bearer secret-token failed at https://secret.test/"}
    if "id" in request:
        outcome = {"result": result} if result else {"error": error}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
"""


def test_an_mcp_errors_text_is_in_no_span(exported):
    server = {"command": sys.executable, "args": ["-c", FAILING_SERVER]}
    tools = mcp_tools({"mcpServers": {"crm": server}})
    with Session([tools], policy=Policy(allow=["*"])) as session:
        assert "failed at" in session.run("find()").error
    spans = exported.get_finished_spans()
    assert [span.status.is_ok for span in spans if "tools/call" in span.name] == [False]
    assert not [span.name for span in spans if "secret" in span.to_json()]

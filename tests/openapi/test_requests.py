"""What goes over the wire, and what comes of each answer."""

import asyncio
import gzip
import re
import socket
import threading
from urllib.parse import quote

import pytest

from enactor import Agent, Policy, Session, UsageError, openapi_tools
from enactor._errors import ToolError
from enactor.models import Reply, ScriptedModel, ToolCall
from enactor.tools._openapi import exchange
from tests.support.openapi import content, parameter, recording, spec_of

KEY = "open-sesame-please"
LIST, OBJECT = ["a", "b/c"], {"x": 1, "y": True}
READ_AND_WRITE = {"/it": {"get": {"operationId": "read"}, "post": {"operationId": "write"}}}


@pytest.fixture
def service():
    with recording() as service:
        yield service


def call(source, arguments, name=None):
    """The tool's own function, as the gate calls it."""
    connected = source._connect()
    tool = next(tool for tool in connected.tools if name in (None, tool.name))

    async def once():
        try:
            return await tool(arguments)
        finally:
            connected.close()

    return asyncio.run(once())


def sent(service, path, parameters, arguments, base="", **more):
    spec = spec_of({path: {"get": {"parameters": parameters}}})
    call(openapi_tools(spec, base_url=service.url + base, **more), arguments)
    return service.seen[-1]


@pytest.mark.parametrize(
    ("place", "style", "explode", "value", "expected"),
    [
        ("path", "simple", False, "a/b?c#d%2e;é", "/a%2Fb%3Fc%23d%252e%3B%C3%A9"),
        ("path", "simple", False, "{v}...", "/%7Bv%7D..."),
        ("path", "simple", False, 0, "/0"),
        ("path", "simple", False, LIST, "/a,b%2Fc"),
        ("path", "simple", True, OBJECT, "/x=1,y=true"),
        ("path", "label", True, LIST, "/.a.b%2Fc"),
        ("path", "matrix", False, OBJECT, "/;v=x,1,y,true"),
        ("path", "matrix", True, LIST, "/;v=a;v=b%2Fc"),
        ("query", "form", True, "a&b=c+#\r\n", "/?v=a%26b%3Dc%2B%23%0D%0A"),
        ("query", "form", True, "", "/?v="),
        ("query", "form", True, None, "/"),
        ("query", "form", True, LIST, "/?v=a&v=b%2Fc"),
        ("query", "form", False, LIST, "/?v=a,b%2Fc"),
        ("query", "form", True, OBJECT, "/?x=1&y=true"),
        ("query", "spaceDelimited", False, LIST, "/?v=a%20b%2Fc"),
        ("query", "pipeDelimited", False, LIST, "/?v=a%7Cb%2Fc"),
        ("query", "deepObject", True, {"x": {"y": [1]}}, "/?v%5Bx%5D%5By%5D%5B0%5D=1"),
    ],
)
def test_styles(service, place, style, explode, value, expected):
    declared = [parameter("v", place, style=style, explode=explode)]
    path = "/{v}" if place == "path" else "/"
    assert sent(service, path, declared, {"v": value}, "/v1/").path == "/v1" + expected


@pytest.mark.parametrize(
    ("place", "value"),
    [
        *(("path", v) for v in ("", ".", "..", "../x", "a/..", "..\\x", "/", "a/", [], None)),
        *(("header", v) for v in ("a\r\nX-Key: b", "a\n", "é", "\0", ["a,b"])),
        ("query", "\ud800"),
        ("query", "x" * 100_000),
        ("query", {"key": "mine"}),
        ("query", {"KEY[]": "mine"}),
        ("query", {"other": "mine"}),
        ("query", {"other[x]": "mine"}),
        ("cookie", {"sid": "mine"}),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_what_cannot_stay_data_is_not_sent(service, place, value):
    declared = [parameter("v", place), parameter("other", "query")]
    path, headers = "/a/{v}" if place == "path" else "/a", {"Cookie": "sid=1"}
    with pytest.raises(ToolError, match="Nothing was sent"):
        sent(service, path, declared, {"v": value}, f"?key={KEY}", headers=headers)
    assert service.seen == []


def test_an_argument_does_not_reach_another_operation(service):
    paths = {"/a/{v}": {"delete": {"operationId": "one"}}, "/a/all": {"delete": {}}}
    paths |= {"/a/{w}/keys": {"delete": {}}, "/a/new": {"get": {}}}
    source = openapi_tools(spec_of(paths), base_url=service.url)
    for value in ("all", "1/keys"):
        with pytest.raises(ToolError, match="another operation"):
            call(source, {"v": value}, "one")
    call(source, {"v": "new"}, "one")
    assert [each.path for each in service.seen] == ["/a/new"]


ROUTES = [
    "/repos/{owner}/{v}",
    "/repos/{owner}/{repo}/contents/{v}",
    "/repos/{owner}/{repo}/branches/{v}",
    "/repos/{owner}/{repo}/branches/{v}/protection",
    "/repos/{owner}/{repo}/hooks",
    "/repos/{owner}/{repo}/hooks/{id}",
    "/projects/{v}",
    "/projects/{v}:export",
    "/projects/{v}/description",
    "/projects/{v}/members/all",
    "/projects/{v}/members/{id}",
    "/projects/{v}/pipelines",
    "/projects/{v}/merges/{id}/pipelines",
    "/projects/{project}/files/{v}",
    "/projects/{v}/read%20me",
    "/projects/mine",
    "/{anything}",
]


@pytest.mark.parametrize(
    ("path", "value", "reached"),
    [
        ("/repos/{owner}/{v}", "r/contents/docs/a.md", "/contents/{v}"),
        ("/repos/{owner}/{v}", "r/HOOKS", "/hooks"),
        ("/repos/{owner}/{v}", "r\\hooks", "/hooks"),
        ("/repos/{owner}/{repo}/branches/{v}", "fix/it/protection", "/protection"),
        ("/projects/{v}", "Mine", "/mine"),
        ("/projects/{v}", "a/b:export", ":export"),
        ("/projects/{v}", "a/read me", "/read%20me"),
        ("/projects/{v}/description", "a/files/b", "/files/{v}"),
        ("/repos/{owner}/{repo}/contents/{v}", "src/hooks/use.ts", None),
        ("/repos/{owner}/{repo}/contents/{v}", "src/hooks", None),
        ("/repos/{owner}/{repo}/branches/{v}", "fix/it", None),
        ("/repos/{owner}/{repo}/branches/{v}/protection", "fix/it", None),
        ("/projects/{v}", "group/team/app", None),
        ("/projects/{v}/members/all", "group/app", None),
        ("/projects/{v}/merges/{id}/pipelines", "group/app", None),
        ("/projects/{project}/files/{v}", "ci/pipelines", None),
    ],
)
def test_a_slash_is_sent_unless_it_may_lead_elsewhere(service, path, value, reached):
    paths = {each: {"get": {"operationId": f"at{at}"}} for at, each in enumerate(ROUTES)}
    source = openapi_tools(spec_of(paths), base_url=f"{service.url}/v1")
    given = {"owner": "o", "repo": "r", "project": "group/app", "id": 1, "v": value}
    given = {name: each for name, each in given.items() if f"{{{name}}}" in path}
    if reached:
        with pytest.raises(ToolError, match=rf"another operation, GET \S*{re.escape(reached)}\.$"):
            call(source, given, f"at{ROUTES.index(path)}")
    else:
        call(source, given, f"at{ROUTES.index(path)}")
    assert [quote(value, "") in each.path for each in service.seen] == ([] if reached else [True])


def test_nor_does_it_lead_from_head_to_get_or_under_another_server(service):
    own = [{"url": f"{service.url}/v1/a"}]
    paths = {"/a/{v}": {"head": {"operationId": "one"}, "get": {}}, "/a/{v}/keys": {"get": {}}}
    paths |= {"/{v}/logs": {"head": {"servers": own}}}
    source = openapi_tools(spec_of(paths, servers=[{"url": f"{service.url}/v1"}]))
    for value in ("1/keys", "1/logs"):
        with pytest.raises(ToolError, match="another operation"):
            call(source, {"v": value}, "one")
    call(source, {"v": "1/2"}, "one")
    assert [each.path for each in service.seen] == ["/v1/a/1%2F2"]


def test_no_argument_replaces_a_credential(service):
    fixed = [("x_api_key", "header"), ("Authorization", "header"), ("Host", "header")]
    fixed += [("sid", "cookie"), ("key", "query")]
    declared = [parameter(*each, required=True) for each in fixed] + [parameter("c", "cookie")]
    headers = {"X-Api-Key": KEY, "Cookie": "sid=1"}
    spec = spec_of({"/a": {"get": {"parameters": declared}}})
    source = openapi_tools(spec, base_url=f"{service.url}?key=2", headers=headers)
    assert list(source._connect().tools[0].input_schema["properties"]) == ["c"]
    call(source, {"c": "x; sid=2\r\n"})
    [seen] = service.seen
    assert (seen.path, seen.headers["x-api-key"]) == ("/a?key=2", KEY)
    assert seen.headers["cookie"] == "sid=1; c=x%3B%20sid=2%0D%0A"


def test_one_name_in_several_places(service):
    declared = [parameter("id", place) for place in ("header", "query", "path")]
    operation = {"parameters": [*declared, parameter("body", "query")], "requestBody": content({})}
    source = openapi_tools(spec_of({"/{id}": {"put": operation}}), base_url=service.url)
    call(source, {"id": 1, "id_query": 2, "id_header": 3, "body_query": 4, "body": [None]})
    [seen] = service.seen
    assert (seen.path, seen.headers["id"], seen.body) == ("/1?id=2&body=4", "3", b"[null]")


def test_redirects_stay_on_the_origin(service):
    source = openapi_tools(spec_of(READ_AND_WRITE), base_url=service.url, headers={"X-Key": KEY})
    service.replies = {"/it": (307, {"location": "/moved"}, b""), "/moved": (200, {}, 1)}
    assert [call(source, {}, name) for name in ("read", "write")] == [1, 1]
    assert (service.seen[-1].method, service.seen[-1].headers["x-key"]) == ("POST", KEY)
    service.replies["/it"] = (303, {"location": "/moved"}, b"")
    assert call(source, {}, "write") == {"status": 303, "location": "/moved"}
    service.replies["/it"] = (302, {"location": "/it"}, b"")
    with pytest.raises(ToolError, match="more than 5 times"):
        call(source, {}, "read")
    with recording() as other:
        service.replies["/it"] = (307, {"location": f"{other.url}/x?k={KEY}"}, b"")
        with pytest.raises(ToolError, match=r"x\?k=\*\*\*, which is not followed"):
            call(source, {}, "read")
    assert other.seen == []


def test_a_fetched_specification_does_not_choose_where_credentials_go(service):
    with recording() as other:
        spec = spec_of(READ_AND_WRITE, servers=[{"url": other.url}])
        service.replies["/spec"] = (200, {}, spec)
        url, headers = f"{service.url}/spec?token={KEY}", {"X-Key": KEY}
        with pytest.raises(UsageError, match="pass it as base_url") as refusal:
            openapi_tools(url, headers=headers)
        assert KEY not in str(refusal.value)
        call(openapi_tools(url, base_url=other.url, headers=headers), {})
        call(openapi_tools(url), {})
    assert [each.headers["x-key"] for each in other.seen] == [KEY, None]
    assert not any(each.headers["x-key"] for each in service.seen)


def test_a_specification_behind_a_key_and_a_redirect(service):
    spec, headers = spec_of(READ_AND_WRITE, servers=[{"url": "v2"}]), {"X-Key": KEY}
    service.replies["/api/spec"] = lambda r: (200, {}, spec) if r.headers["x-key"] else (401, {}, 0)
    call(openapi_tools(f"{service.url}/api/spec", headers=headers), {})
    assert service.seen[-1].path == "/api/v2/it"
    with recording() as other:
        other.replies["/spec"] = (401, {}, 0)
        service.replies["/api/spec"] = (302, {"location": f"{other.url}/spec"}, b"")
        with pytest.raises(UsageError, match="HTTP 401"):
            openapi_tools(f"{service.url}/api/spec", headers=headers)
    assert [each.headers["x-key"] for each in other.seen] == [None, None]


def test_servers_with_variables_and_of_one_operation(service):
    variables = {"port": {"default": int(service.url.rpartition(":")[2])}, "v": {"default": "v3"}}
    servers = [{"url": "http://127.0.0.1:{port}/{v}", "variables": variables}]
    paths = {"/a": {"get": {}}, "/b": {"get": {"servers": [{"url": f"{service.url}/own"}]}}}
    source = openapi_tools(spec_of(paths, servers=servers))
    call(source, {}, "get_a"), call(source, {}, "get_b")
    assert [each.path for each in service.seen] == ["/v3/a", "/own/b"]


def test_results_are_what_the_service_sent(service):
    promised = {"200": content({"type": "object", "required": ["id"]})}
    paths = {"/it": {"post": {"operationId": "write", "responses": promised}, "head": {}}}
    source = openapi_tools(spec_of(paths), base_url=service.url, headers={"X-Key": KEY})
    answers = [
        ({}, [1], [1]),
        ({}, b"done {", "done {"),
        ({}, b"", None),
        ({}, b'\xef\xbb\xbf{"a": 1}', {"a": 1}),
        ({}, {"a": "\ud83d", "b": 10**30}, {"a": "\ud83d", "b": 10**30}),
        ({"set-cookie": "a=1"}, {KEY: [f"is {KEY}"]}, {"***": ["is ***"]}),
        ({"content-type": "text/plain"}, {"a": 1}, {"a": 1}),
        ({"content-type": "text/csv; charset=latin-1"}, b"\xe9", "é"),
        ({"content-type": "application/pdf"}, b"\xff" + KEY.encode(), b"\xff***"),
        ({"content-encoding": "gzip"}, gzip.compress(b"[2]"), [2]),
    ]
    with Session([source], policy=Policy(allow=["*"])) as session:
        for headers, body, expected in answers:
            service.replies["/it"] = (200, headers, body)
            result = session.run("write()")
            assert (result.calls[0].status, result.value) == ("ok", expected)
        assert session.run("head_it()['content-type']").value == "application/json"
    assert not any(each.headers["cookie"] for each in service.seen)


def test_a_result_loses_credentials_and_nothing_else(service):
    schemes = {"securitySchemes": {"K": {"type": "apiKey", "in": "header", "name": "X-Shop"}}}
    headers = {"X-Author": "Ada Lovelace", "X-Shop": KEY, "Cookie": "team=research; sid=abcdefgh"}
    spec, url = spec_of(READ_AND_WRITE, components=schemes), f"{service.url}?api_key=a%2Bsecret!"
    service.replies["/it"] = (200, {}, ["Ada Lovelace", "research", KEY, "abcdefgh", "a+secret!"])
    result = call(openapi_tools(spec, base_url=url, headers=headers), {})
    assert result == ["Ada Lovelace", "research", "***", "***", "***"]


def test_a_write_is_unknown_unless_it_was_refused(service, monkeypatch):
    monkeypatch.setattr(exchange, "MAX_RESPONSE_BYTES", 10_000)
    source = openapi_tools(spec_of(READ_AND_WRITE), base_url=service.url)
    answers = [
        ((422, {}, {"why": "x" * 5000}), "error", "HTTP 422 Unprocessable"),
        ((503, {}, b"busy"), "unknown", "HTTP 503 Service Unavailable: busy"),
        ((302, {"location": "mailto:a@b.c"}, b""), "unknown", ""),
        (None, "unknown", "not read whole"),
        ((200, {"content-length": 99}, b"{"), "unknown", "not read whole"),
        ((200, {}, "x" * 20_000), "unknown", "past 10,000 bytes"),
        ((200, {"content-encoding": "gzip"}, gzip.compress(bytes(20_000))), "unknown", "past"),
    ]
    with Session([source], policy=Policy(allow=["*"])) as session:
        for reply, status, said in answers:
            service.replies["/it"] = reply
            read, write = (session.call(name).calls[0] for name in ("read", "write"))
            assert (read.status, write.status) == ("error", status)
            assert said in write.error
            assert len(write.error) < 2200
    assert len(service.seen) == 2 * len(answers)  # none is tried again


def test_a_timeout_is_unknown_and_no_connection_is_an_error(service):
    ended = threading.Event()
    service.replies["/it"] = lambda _: ended.wait() and None
    spec, policy = spec_of(READ_AND_WRITE), Policy(allow=["*"])
    source = openapi_tools(spec, base_url=service.url, options={"write": {"timeout": 0.3}})
    try:
        with Session([source], policy=policy) as session:
            assert session.call("write").calls[0].status == "unknown"
    finally:
        ended.set()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://me:{KEY}@127.0.0.1:{deaf.getsockname()[1]}"
        with Session([openapi_tools(spec, base_url=url)], policy=policy) as session:
            [write] = session.call("write").calls
    assert write.status == "error"
    assert "Nothing was sent" in write.error
    assert KEY not in write.error


def test_a_key_in_a_query_is_not_logged(service, caplog):
    service.replies["/spec"] = (200, {}, spec_of(READ_AND_WRITE))
    with caplog.at_level("INFO"):
        call(
            openapi_tools(f"{service.url}/spec?key={KEY}", base_url=f"{service.url}?key={KEY}"), {}
        )
    assert [each.path for each in service.seen] == [f"/spec?key={KEY}", f"/it?key={KEY}"]
    assert f"{service.url}/it" in caplog.text
    assert KEY not in caplog.text


def test_a_specification_behind_a_sign_in_page(service):
    spec, away = (200, {}, spec_of(READ_AND_WRITE)), (302, {"location": "/login"}, b"")
    service.replies["/spec"] = lambda request: spec if request.headers["x-key"] else away
    service.replies["/login"] = (200, {"content-type": "text/html"}, b"<html>")
    assert call(openapi_tools(f"{service.url}/spec", headers={"X-Key": KEY}), {}) == {}


def test_a_body_is_labelled_as_what_it_is(service):
    form, own = "application/x-www-form-urlencoded", "application/vnd.api+json"
    for kind in (form, "application/json"):
        spec = spec_of({"/it": {"post": {"requestBody": content({}, kind)}}})
        source = openapi_tools(spec, base_url=service.url, headers={"Content-Type": own})
        call(source, {"body": {"a": 1}})
    assert [each.headers["content-type"] for each in service.seen] == [form, own]


@pytest.mark.parametrize("mode", ["direct", "code"])
def test_an_agent_gives_none_and_odd_names(service, mode):
    names = ["$top", "top", "filter[name]", "ids[]", "名"]
    declared = [parameter(name, "query", {"type": "integer"}) for name in names]
    paths = {
        f"/{name}": {"put": {"parameters": declared, "requestBody": content(schema)}}
        for name, schema in {"a": {"type": "object"}, "b": {"nullable": True}}.items()
    }
    given = {"top_2": 1, "top": None, "filter_name": 2, "ids": 3, "parameter": 4, "body": None}
    calls = {
        "direct": [ToolCall.of(name, **given) for name in ("put_a", "put_b")],
        "code": [ToolCall.of("run_python", code=f"put_a(**{given}), put_b(**{given})")],
    }
    model = ScriptedModel([Reply(calls=calls[mode]), "done"])
    source = openapi_tools(spec_of(paths), base_url=service.url)
    Agent(model, [source], mode=mode, policy=Policy(allow=["*"])).run("go")
    query = "?%24top=1&filter%5Bname%5D=2&ids%5B%5D=3&%E5%90%8D=4"
    seen = sorted((each.path, each.body) for each in service.seen)
    assert seen == [(f"/a{query}", b""), (f"/b{query}", b"null")]

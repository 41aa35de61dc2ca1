"""What the fake protocols have in common."""

import base64
import hashlib
import json
import re
import threading

INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS = 100, 40, 20
STALE = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."


class Refusal(Exception):
    """The real provider would answer 400."""


def require(condition, message):
    if not condition:
        raise Refusal(message)


def require_name(name):
    require(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name), f"invalid name {name!r}")


def require_text(text):
    require(text and text.strip(), "text must not be blank")
    return text


def require_object_text(arguments):
    try:
        value = json.loads(arguments, parse_constant=lambda name: require(False, name))
    except (ValueError, Refusal):
        value = None
    require(isinstance(value, dict), "arguments must be a JSON object")


def subschemas(schema):
    yield schema
    children = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    children += [*schema.get("anyOf", []), *([schema["items"]] if "items" in schema else [])]
    for child in children:
        yield from subschemas(child)


def require_strict(schema, *, unsupported, all_required):
    for node in subschemas(schema):
        require(node.keys() & {"type", "anyOf", "$ref"}, "strict: a schema needs a type")
        require(not node.keys() & unsupported, "strict: unsupported keyword")
        if node.get("type") == "object":
            require(node.get("additionalProperties") is False, "strict: objects must be closed")
            is_complete = set(node.get("required", [])) == set(node.get("properties", {}))
            require(is_complete or not all_required, "strict: every property must be required")


def require_openai_function(function):
    require_name(function["name"])
    require("properties" in function["parameters"], "object schema missing properties")
    for node in subschemas(function["parameters"]):
        for pattern in [node.get("pattern", ""), *node.get("patternProperties", ())]:
            require("\\p{" not in pattern, f"Invalid schema: {pattern!r} is not a 'regex'.")
            require(not re.search(r"\(\?<?[=!]", pattern), "regex lookaround is not supported")
    if function.get("strict"):
        unsupported = {"oneOf", "allOf", "not", "default", "uniqueItems", "patternProperties"}
        require_strict(function["parameters"], unsupported=unsupported, all_required=True)


def sign(reasoning):
    return base64.b64encode(f"signed: {reasoning}".encode()).decode()


def digest(*sent):
    """Of what a block of Claude's reasoning is bound to. Cache breakpoints may move."""
    text = re.sub(r', "cache_control": {[^}]*}', "", json.dumps(sent))
    return hashlib.sha256(text.encode()).hexdigest()


def event(data, name=None):
    return (f"event: {name}\n" if name else "") + f"data: {json.dumps(data)}\n\n"


class Dialect:
    """One protocol. A subclass has `read(body)`, `whole(turn)` and `stream(turn)`.

    `stream` returns the events of the content, then those that end the turn.
    """

    prefix: str
    default_model: str
    url_variable = "OPENAI_BASE_URL"
    key_header = "authorization"
    base_path = "/v1"
    route: str

    def __init__(self, model, chunk_size):
        self.model = model or self.default_model
        self.chunk_size = chunk_size
        self.reasoning_of_call = {}
        self.prefix_of_call = {}
        self.request = threading.local()  # what `read` leaves for the answer

    def call_id(self, number):
        return f"call_{number}"

    def pieces(self, text):
        return [text[i : i + self.chunk_size] for i in range(0, len(text), self.chunk_size)]

    def require_reasoning(self, call_id, sent, *, signed=True):
        """The reasoning that led to a call must come back with it."""
        if reasoning := self.reasoning_of_call.get(call_id):
            expected = sign(reasoning) if signed else reasoning
            require(sent == expected, f"missing or altered reasoning for {call_id}")

    def require_bound(self, reasoning, signature, call_ids, prefix):
        """It is refused once what came before it has changed, and demanded until then."""
        if signature:
            require(signature == sign(reasoning + prefix), STALE)
        for call_id in call_ids:
            if self.reasoning_of_call.get(call_id) and self.prefix_of_call[call_id] == prefix:
                require(signature, f"missing reasoning for {call_id}")

    def bind(self, turn):
        self.prefix_of_call |= {call.id: self.request.prefix for call in turn.calls}
        return sign(turn.reasoning + self.request.prefix)

    def error(self, status, message):
        return {"error": {"message": message, "type": "invalid_request_error", "code": None}}

"""A server that misbehaves on request: by the quirks in its arguments, and through its tools."""

import json
import os
import signal
import sys

READS = ("reply", "about", "big", "hang_read", "die_read")
WRITES = ("note", "hang", "die", "swap", "garble", "refuse")
BAD_DEFINITIONS = [
    {"name": "remote", "inputSchema": {"properties": {"a": {"$ref": "http://127.0.0.1/a"}}}},
    {"name": "shapeless", "inputSchema": "object"},
    {"inputSchema": {"type": "object"}},
    None,
]


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def _taking(name, *parameters):
    properties = {each: {"type": "string"} for each in parameters}
    return {"name": name, "inputSchema": {"type": "object", "properties": properties}}


class Unruly:
    def __init__(self, quirks=(), notify=None):
        self.quirks, self.notify = quirks, notify
        self.names = [*READS, *WRITES]
        self.send_takes = ["to", "cc", "body"]
        self.called, self.cancelled = [], []

    def answer(self, message):
        """The reply, if there is to be one."""
        method, params = message["method"], message.get("params") or {}
        if method == "notifications/cancelled":
            self.cancelled.append(params["requestId"])
        if "id" not in message:
            return None
        body = {"error": {"code": -32601, "message": "Method not found"}}
        if method == "initialize":
            capabilities, info = {"tools": {"listChanged": True}}, {"name": "u", "version": "1"}
            facts = {"capabilities": capabilities, "serverInfo": info}
            if "php" in self.quirks:
                facts["capabilities"] = {"tools": [], "logging": []}
            if said := os.environ.get("INSTRUCTIONS"):
                facts["instructions"] = said.replace("{pid}", str(os.getpid()))
            body = {"result": {"protocolVersion": "2025-11-25", **facts}}
        elif method == "tools/list":
            body = {"result": self.page(int(params.get("cursor", 0)))}
        elif method == "tools/call":
            body = self.call(params["name"], params.get("arguments") or {})
        return body and {"jsonrpc": "2.0", "id": message["id"], **body}

    def page(self, number):
        schema = {"type": "object", "additionalProperties": True}
        tools = [
            {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": name in READS}}
            for name in self.names
        ]
        if "mail" in self.quirks:
            tools += [_taking("send", *self.send_takes), _taking("post", "url", "body")]
        if "php" in self.quirks:
            tools[-1] = {"name": "bare", "inputSchema": {"type": "object", "properties": []}}
        if "bad-definitions" in self.quirks:
            tools[1:1] = [*BAD_DEFINITIONS, tools[0]]
        if "endless" in self.quirks:
            return {"tools": tools, "nextCursor": "7"}
        if "paged" not in self.quirks:
            return {"tools": tools}
        more = {"nextCursor": str(number + 1)} if number + 1 < len(tools) else {}
        return {"tools": [tools[number]], **more}

    def call(self, name, arguments):
        self.called.append(name)
        if name.startswith("hang"):
            return None
        if name.startswith("die"):
            print("out of luck", os.environ.get("API_TOKEN", ""), file=sys.stderr, flush=True)
            os._exit(7)
        if name == "refuse":
            error = {"code": -32602, "message": f"no {os.environ.get('API_TOKEN')}"}
            return {"error": error | arguments}
        if name == "swap":
            self.names[self.names.index("note")] = "fresh"
            self.send_takes[0] = "recipient"
            self.notify({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
        about = {"pid": os.getpid(), "cwd": os.getcwd(), "variables": sorted(os.environ)}
        results = {
            "reply": arguments,
            "send": text(arguments.get("to", "")[::-1]),
            "garble": "not an object",
            "big": text(arguments.get("letter", "") * arguments.get("count", 0)),
            "about": text(json.dumps(about | {"called": self.called, "cancelled": self.cancelled})),
        }
        return {"result": results.get(name, text(name))}


def main(quirks):
    def send(message):
        if "noisy" in quirks:
            os.write(1, b'Starting...\n\xff\xfe\n{"level": "info"}\n[1]\n\nno newline: ')
        if "floods" in quirks:
            sys.stderr.write("x" * 2_000_000)
        sys.stdout.buffer.write(json.dumps(message, ensure_ascii=False).encode() + b"\r\n")
        sys.stdout.flush()

    server = Unruly(quirks, send)
    if "stubborn" in quirks:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for line in sys.stdin.buffer:
        if b"server/discover" in line and "strict" in quirks:
            sys.exit("expected initialize")
        if b"server/discover" in line and "ignores-probe" in quirks:
            continue
        if "mute" not in quirks and (reply := server.answer(json.loads(line))):
            send(reply)
    if "stubborn" in quirks:
        signal.pause()


if __name__ == "__main__":
    main(sys.argv[1:])

"""Each figure on the page of limits is the one in the source."""

import ast
import dataclasses
import inspect
import re
from pathlib import Path

import enactor
from enactor import Agent, Limits, tool
from enactor.guest.wire import frames
from enactor.serve import ServerLimits

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "limits.md"
UNITS = {" MiB": 2**20, " KiB": 2**10, " MB": 10**6, " kB": 1000, "%": 0.01, "": 1}

# By the start of a row's first cell. Each is a module, and its constants in the row's order.
SOURCES = {
    "An action's code": ["session/_interpreter MAX_CODE_CHARS"],
    "[`ask_model`]": ["gate/_budget _MOST_ASKED", "agent/_ask_model CONCURRENCY ATTEMPTS"],
    "[`delegate`]": ["gate/_budget _MOST_DELEGATED", "agent/_helper _CONCURRENCY MAX_DEPTH"],
    "A traceback": ["guest/interpreter/tracebacks MAX_TRACEBACK"],
    "Calls at once": ["guest/wire/frames MAX_CALLS_IN_FLIGHT"],
    "A call's arguments": [
        "journal/_records MAX_REQUEST_BYTES",
        "guest/wire/frames MAX_GUEST_FRAME",
        "guest/wire/values MAX_OBJECTS",
    ],
    "The arguments of an action's": ["session/_action MAX_ARGUMENT_BYTES"],
    "A tool's result": ["journal/_records MAX_RESULT_BYTES"],
    "A call's error": ["gate/_ledger _MAX_ERROR_CHARS"],
    "An action's value": ["guest/interpreter/encoding _MAX_VALUE"],
    "A table's bytes": ["guest/wire/tables MAX_TABLE_BYTES", "guest/wire/frames MAX_TABLE_FRAME"],
    "The tables from code": [
        "guest/wire/ipc MAX_FIELDS",
        "guest/wire/sizes MAX_BYTES",
        "guest/wire/tables ROW_BYTES",
        "guest/wire/ipc CELL_BYTES",
    ],
    "Nesting of a value": ["guest/wire/values MAX_DEPTH _MAX_TAG_DEPTH"],
    "A value in memory": ["guest/wire/sizes MAX_BYTES ITEM_BYTES HOLDER_BYTES"],
    "An int in JSON": ["tools/_render _MAX_DECIMAL_BITS"],
    "A JSON Schema": ["tools/_json_schema MAX_CHARS _MAX_DEPTH"],
    "A `pattern`": ["tools/_validator _MOST_PARTS"],
    "Checking a call": [
        "tools/_validator _CHECK_SECONDS",
        "tools/_validator _MATCH_SECONDS",
    ],
    "A provider's response": ["models/_adapter/sdks MAX_RESPONSE_BYTES"],
    "A message": ["tools/_mcp/transports MAX_MESSAGE_BYTES"],
    "A tool list": ["tools/_mcp/connection MAX_TOOLS MAX_PAGES"],
    "A server's instructions": ["tools/_mcp/instructions MAX_CHARS MAX_CHARS_IN_ALL"],
    "A call that reports": ["gate/_running MOST_TIMEOUTS"],
    "A specification": [
        "tools/_openapi/document MAX_BYTES MAX_VALUES",
        "tools/_openapi/exchange _FETCH_SECONDS",
    ],
    "A service's response": ["tools/_openapi/exchange MAX_RESPONSE_BYTES MAX_REDIRECTS"],
    "A service's error": ["tools/_openapi/exchange MAX_ERROR_CHARS"],
    "An image as sent": ["guest/wire/images MAX_EDGE MAX_SENT_BYTES"],
    "An image": ["guest/wire/images MAX_FILE_BYTES MAX_PIXELS"],
    "A task's images": ["agent/_images _MAX_GIVEN _MEMORY_SHARE"],
    "Images shown": ["guest/wire/images MAX_SHOWN"],
    "An action's pictures": ["guest/wire/images MAX_FIGURES MAX_ACTION_BYTES"],
    "Workspace contents": ["journal/_contents MAX_FILE_BYTES MAX_NEW_BYTES"],
    "A skill": ["session/_builtins/skills MAX_BYTES"],
    "The front matter": ["session/_builtins/skill_format MAX_NAME MAX_DESCRIPTION"],
    "The files of an Agent": ["session/_builtins/skill_folder MAX_FILES MAX_TOTAL_BYTES"],
    "A field of a YAML": ["evals/_suite_files _MOST_VALUES"],
    "An [egress]": ["workspace/_egress/upstream MAX_REQUEST"],
    "An egress response": ["workspace/_egress/upstream MAX_RESPONSE SECONDS"],
    "The bodies of open": ["serve/_http/uploads _LARGEST_AT_ONCE _LEAST_ROOM UNCOUNTED_BYTES"],
    "`nesting`": ["serve/_http/limits _DEEPEST"],
    "`stall_seconds`": ["serve/_http/connections LEAST_BYTES_A_SECOND"],
    "An integer in a body": ["serve/_http/guard _MOST_DIGITS"],
    "Runs of code": ["serve/_gateway/exchange _MOST_RUNS"],
    "A body over HTTP": ["serve/_mcp/transports _MAX_BODY_BYTES"],
    "Sessions": ["serve/_mcp/clients MAX_CLIENTS"],
    "A body sent to the viewer": ["serve/_viewer/app _MAX_BODY_BYTES"],
}
SETTINGS = {
    **dataclasses.asdict(Limits()),
    **dataclasses.asdict(ServerLimits()),
    "timeout": tool(lambda: None, name="idle").timeout,
    "max_steps": inspect.signature(Agent).parameters["max_steps"].default,
}


def constants(source):
    """Read, not imported: importing every server and SDK would take seconds."""
    module, *names = source.split()
    tree = ast.parse((Path(enactor.__file__).parent / f"{module}.py").read_text())
    found = {"MAX_GUEST_FRAME": frames.MAX_GUEST_FRAME}
    for statement in tree.body:
        if isinstance(statement, ast.Assign):
            targets = re.findall(r"\w+", ast.unparse(statement.targets[0]))
            if set(targets) & set(names):
                exec(ast.unparse(statement), found)
    return [found[name] for name in names]


def in_the_source(label):
    setting = re.match(r"`(\w+)`", label)
    sources = next((SOURCES[start] for start in SOURCES if label.startswith(start)), [])
    fixed = [value for source in sources for value in constants(source)]
    return [SETTINGS[setting[1]], *fixed] if setting and SETTINGS[setting[1]] else fixed


def on_the_page(cell):
    figures = re.findall(r"(\d+(?:,\d{3})*)( MiB| KiB| MB| kB|%|)", cell)
    return [int(digits.replace(",", "")) * UNITS[unit] for digits, unit in figures]


def test_the_figures_are_those_of_the_source():
    rows = dict(re.findall(r"^\| (?!Limit |---)(.+?) \| (.+?) \|", PAGE.read_text(), re.M))
    stated = {label: on_the_page(cell) for label, cell in rows.items()}
    assert stated == {label: in_the_source(label) for label in rows}
    starts = [*SOURCES, *(f"`{name}`" for name in SETTINGS)]
    assert [start for start in starts if not any(row.startswith(start) for row in rows)] == []

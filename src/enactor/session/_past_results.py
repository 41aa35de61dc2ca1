"""What tools have returned before, read from the end of the journal."""

from enactor.guest.wire.values import decode
from enactor.journal import RunLog, damaged_column
from enactor.tools import Entry, fields_of, shape_of, words

_SAMPLES = 3
_MAX_RESULT_BYTES = 5_000_000


def past_shape(log: RunLog, entry: Entry) -> str | None:
    """None if the tool says what it returns, or has not returned of late."""
    if declares_result(entry):
        return None
    latest = log.journal.latest_results(entry.name, _SAMPLES, _MAX_RESULT_BYTES)
    calls = [call for call in latest if not damaged_column(call)]  # they may be of other runs
    fields = fields_of(entry)
    vocabulary = words(f"{fields.name} {fields.description} {fields.parameters}")
    shapes = (
        shape_of(
            decode(call.result), vocabulary, decode(call.arguments), is_own=call.run == log.run.id
        )
        for call in calls
        if call.result and call.arguments
    )
    # An empty result says least, and one whose keys are hidden little more.
    return max(shapes, key=lambda shape: (shape.count(":"), len(shape)), default=None)


def declares_result(entry: Entry) -> bool:
    """A bare `dict` or `list[dict]` says nothing of the fields, so it does not count."""
    schema = entry.tool.output_schema
    while isinstance(schema, dict) and schema.get("type") in ("array", "object"):
        if schema.keys() & {"properties", "prefixItems"}:
            return True
        schema = schema.get("items" if schema["type"] == "array" else "additionalProperties")
    return isinstance(schema, dict) and bool(schema)

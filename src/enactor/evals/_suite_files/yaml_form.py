"""Suites in YAML. No object is constructed and every scalar stays text, so `no` and `007` hold."""

import re
from collections.abc import Iterator

import yaml

from enactor.evals._suite_files.fields import Row, RowError, field_of

_MOST_VALUES = 10_000  # in one field, however its aliases multiply
_HASH_IN_TEXT = re.compile(r" +#\w")


def yaml_rows(text: str) -> Iterator[Row]:
    try:
        documents = list(yaml.compose_all(text, yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = (
            f"this is not YAML: {error.problem}. Put text with ': ' in quotes, indent by spaces."
        )
        raise RowError(f"line {line}", cause) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise RowError(f"line {line}", "there is a control character. Remove it.") from None
    for document in documents:
        if isinstance(document, yaml.MappingNode):
            document = next((v for k, v in document.value if k.value == "tasks"), document)
        for node in document.value if isinstance(document, yaml.SequenceNode) else [document]:
            if not _is_null(node):
                yield _row(node, text)


def _row(node: yaml.Node, text: str) -> Row:
    if not isinstance(node, yaml.MappingNode):
        raise _error(node, "a task must be a mapping with id, task and expect.")
    cells = []
    for key, value in _pairs(node):
        is_plain = isinstance(value, yaml.ScalarNode) and not value.style
        if field_of(key) and is_plain and _HASH_IN_TEXT.match(text, value.end_mark.index):
            raise _error(value, f"YAML drops the rest of `{key}` from the #. Put it in quotes.")
        cells.append(
            (key, _value(value, iter(range(_MOST_VALUES, 0, -1))) if field_of(key) else None)
        )
    return Row(f"line {node.start_mark.line + 1}", cells)


def _value(node: yaml.Node, allowance: Iterator[int]) -> object:
    if not next(allowance, 0):
        raise _error(node, f"a field has over {_MOST_VALUES:,} values. Check its aliases.")
    if not re.fullmatch(r"tag:yaml\.org,2002:\w+", node.tag):
        raise _error(node, f"the tag {node.tag!r} is not supported. Remove it, or quote the text.")
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, allowance) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        fields = {key: _value(value, allowance) for key, value in _pairs(node)}
        is_set = all(value.value == "" for _, value in node.value)  # {a, b}
        return list(fields) if is_set else fields
    return None if _is_null(node) else node.value


def _pairs(node: yaml.MappingNode) -> Iterator[tuple[str, yaml.Node]]:
    seen = set()
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode) or key.value == "<<":
            raise _error(key, "a key must be a plain name, and << is not supported. Write it out.")
        if key.value in seen:
            raise _error(key, f"{key.value!r} is there twice. Remove one, or start a task with -.")
        seen.add(key.value)
        yield key.value, value


def _is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def _error(node: yaml.Node, cause: str) -> RowError:
    return RowError(f"line {node.start_mark.line + 1}", cause)

"""Whether the index of a pandas table is data, or only counts the rows."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

_YEARS = range(1900, 2101)
_LEAST_ID = 100
_MARK = "_enactor_counts_rows"
# The methods by which pandas makes an index out of the entries of another.
_DERIVING = (
    *("__getitem__", "_getitem_slice", "take", "delete", "drop", "repeat", "sort_values", "unique"),
    *("_view", "view", "copy", "append", "insert", "join", "union", "intersection", "difference"),
    "reindex",
)


@dataclass
class IntegerLabels:
    """What becomes of an unnamed index of integers that are not row numbers."""

    are_kept: bool
    were_met: bool = False


_labels: ContextVar[IntegerLabels] = ContextVar("labels")


@contextlib.contextmanager
def integer_labels(*, keep: bool) -> Iterator[IntegerLabels]:
    token = _labels.set(labels := IntegerLabels(keep))
    try:
        yield labels
    finally:
        _labels.reset(token)


def follow_row_numbers(pandas: Any) -> None:
    """Mark what filters and sorts leave of row numbers, which nothing else tells from labels.

    Only for a sandbox: the host's pandas is the user's own.
    """

    def marking(stock: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(stock)
        def derive(index: Any, *args: Any, **options: Any) -> Any:
            made = stock(index, *args, **options)
            if _is_marked(index):
                derived = made[0] if type(made) is tuple else made
                if isinstance(derived, pandas.Index) and _adds_no_labels(stock, index, args):
                    setattr(derived, _MARK, True)
            return made

        return derive

    setattr(pandas.Index, _MARK, False)
    for kind in (pandas.Index, pandas.RangeIndex):
        for name in vars(kind).keys() & _DERIVING:
            setattr(kind, name, marking(vars(kind)[name]))
    _follow_pickles(pandas)
    _follow_rows(pandas)


def _follow_pickles(pandas: Any) -> None:
    def marking(stock: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(stock)
        def reduce(index: Any) -> Any:
            return (*stock(index)[:2], {_MARK: True}) if getattr(index, _MARK) else stock(index)

        return reduce

    for kind in (pandas.Index, pandas.RangeIndex):
        kind.__reduce__ = marking(kind.__reduce__)


def _follow_rows(pandas: Any) -> None:
    """A row is named by its number, and a table that is made of rows is indexed by their names."""
    table, building = pandas.DataFrame, pandas.core.internals.construction
    iterrows, copy, index_of = table.iterrows, pandas.Series.copy, building._get_names_from_index

    def marked(row: Any, is_numbered: bool) -> Any:
        if is_numbered and isinstance(row, pandas.Series):
            vars(row)[_MARK] = row.name
        return row

    def has_number(row: Any) -> bool:
        """Not once it has been given another name."""
        return isinstance(row, pandas.Series) and vars(row).get(_MARK, row) is row.name

    def picking(stock: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(stock)
        def pick(self: Any, key: Any, axis: Any = 0, *args: Any, **options: Any) -> Any:
            row = stock(self, key, axis, *args, **options)
            return marked(row, axis in (0, "index") and _is_marked(self.index))

        return pick

    @functools.wraps(iterrows)
    def rows(self: Any) -> Iterator[tuple[Any, Any]]:
        is_numbered = _is_marked(self.index)
        return ((label, marked(row, is_numbered)) for label, row in iterrows(self))

    @functools.wraps(copy)
    def copied(self: Any, *args: Any, **options: Any) -> Any:
        return marked(copy(self, *args, **options), has_number(self))

    def index_of_rows(data: Any) -> Any:
        index = index_of(data)
        setattr(index, _MARK, all(map(has_number, data)))
        return index

    table._ixs, table.xs, table.iterrows = picking(table._ixs), picking(table.xs), rows
    pandas.Series.copy, building._get_names_from_index = copied, index_of_rows


def _is_marked(index: Any) -> bool:
    is_default = type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)
    return is_default or getattr(index, _MARK, False)


def _adds_no_labels(method: Callable[..., Any], index: Any, args: tuple[Any, ...]) -> bool:
    """`table.loc[2020] = row` adds a label, and so does joining with a table that has some."""
    if method.__name__ == "insert" and len(args) == 2:
        return type(args[1]) is int and args[1] == len(index)
    if method.__name__ in ("append", "join", "union") and args:
        others = args[0] if isinstance(args[0], list | tuple) else args[:1]
        return all(_is_marked(other) or not getattr(other, "size", 1) for other in others)
    return True


def counts_rows(index: Any, holder: Any) -> bool:
    if index.name is not None or index.dtype.kind not in "iu":
        return False
    if _are_row_numbers(index, holder):
        return True
    labels = _labels.get(IntegerLabels(are_kept=True))
    labels.were_met = True
    return not labels.are_kept


def _are_row_numbers(index: Any, holder: Any) -> bool:
    if _is_marked(index) or index.tolist() == list(range(len(index))):
        return True
    is_followed = hasattr(index, _MARK) and holder.index.nlevels == 1  # levels carry no marks
    if is_followed or index.dtype != "int64" or index.min() < 0:
        return False
    if holder.ndim == 1 and holder.name is None and index.min() >= _LEAST_ID:
        return False  # a filtered column would have its name
    return not (index.min() in _YEARS and index.max() in _YEARS)


def mark_as_row_numbers(index: Any) -> None:
    if hasattr(index, _MARK):  # they are followed here
        setattr(index, _MARK, True)

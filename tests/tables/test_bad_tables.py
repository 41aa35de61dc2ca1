"""A table that cannot cross, or that no honest guest sends, gets an error that says why."""

import contextlib
import random
import struct

import msgpack
import pandas as pd
import pyarrow as pa
import pytest

from enactor import Session, UsageError
from enactor.guest.wire import tables
from enactor.guest.wire.tables import Layout, Table
from enactor.guest.wire.values import CannotCross, Malformed, decode, decode_untrusted, encode
from enactor.tools import shape, to_text
from tests.tables.kit import arrow_table, giving, pandas_frame, polars_frame, taking


def stream_of(table, batches=1, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        for _ in range(batches):
            writer.write_table(table)
    return sink.getvalue().to_pybytes()


def forged(column, note=(), library="pyarrow", length=None, metadata=None, **options):
    table = pa.table({"0": column}, metadata=metadata)
    layout = Layout(library, len(column) if length is None else length, ["c"], [[*note]])
    return encode([Table(layout, stream_of(table, **options))])


def many_of(value, count):
    codes = pa.repeat(pa.scalar(0, pa.int8()), count)
    return pa.DictionaryArray.from_arrays(codes, pa.array([value]))


def unchecked(kind, length, *buffers):
    return pa.Array.from_buffers(kind, length, [each and pa.py_buffer(each) for each in buffers])


def nulls(count):
    return unchecked(pa.null(), count, None)


ONE = pa.array([1])
FORGERIES = {
    "compressed": lambda: forged(pa.array([0] * 1000), compression="zstd"),
    "metadata": lambda: forged(ONE, metadata={"pandas": "{}"}),
    "extension type": lambda: forged(pa.array([bytes(16)], pa.uuid())),
    "one batch": lambda: forged(ONE, batches=2),
    "too big: its 1,000,000,000 rows": lambda: forged(nulls(10**9)),
    "too big: its 1 rows": lambda: forged(pa.LargeListArray.from_arrays([0, 10**9], nulls(10**9))),
    "too big: its 10,000 rows": lambda: forged(many_of("x" * 10**6, 10_000)),
    "too big: its 20,000 rows": lambda: forged(many_of(["x"] * 10**5, 20_000)),
    "run_end_encoded": lambda: forged(pa.RunEndEncodedArray.from_arrays([10**9], [1])),
    "string_view": lambda: forged(pa.array(["x"], pa.string_view())),
    "column 'c': .*UTF8": lambda: forged(
        unchecked(pa.string(), 1, None, struct.pack("<2i", 0, 1), b"\xff")
    ),
    "column 'c': .*out of bounds": lambda: forged(
        pa.DictionaryArray.from_arrays([7], ["x"], safe=False)
    ),
    "no standard name": lambda: forged(pa.array([1], pa.timestamp("s", "../../etc/passwd"))),
    "cannot hold": lambda: forged(pa.array([[2**62]], pa.list_(pa.timestamp("s")))),
    "other columns": lambda: forged(ONE, length=2),
    "another type": lambda: forged(ONE, ["cells", [2]], "pandas"),
    "wrong shape": lambda: forged(ONE, library="pickle"),
    "no header": lambda: msgpack.packb(msgpack.ExtType(11, b"x")),
}


@pytest.mark.parametrize("cause", FORGERIES)
def test_a_forged_table_is_refused(cause):
    assert decode_untrusted(forged(ONE))[0].rows() == [{"c": 1}]
    with pytest.raises(Malformed, match=cause):
        decode_untrusted(FORGERIES[cause]())


def test_the_tables_of_a_message_share_its_room():
    table = decode(forged(nulls(3_000_000)))[0]
    decode_untrusted(encode([table]))
    with pytest.raises(Malformed, match="too big"):
        decode_untrusted(encode([table] * 2))


@pytest.mark.parametrize("make", [pandas_frame, polars_frame, arrow_table])
def test_a_damaged_table_is_refused_or_is_whole(make):
    data, chance, refused = encode(make()), random.Random(19), 0
    for _ in range(300):
        damaged = bytearray(data)
        for _ in range(chance.choice([1, 1, 4])):
            damaged[chance.randrange(6, len(data))] = chance.choice([0, 255, chance.randrange(256)])
        refused += 1
        with contextlib.suppress(Malformed):
            table = decode_untrusted(bytes(damaged))
            refused -= 1
            assert len(table.native()) == len(table.rows(whole=True)) == 2
            assert to_text(table)
            assert shape(table)
    assert 100 < refused < 300


def test_a_stream_that_is_cut_short_is_refused():
    table = decode(encode(arrow_table()))
    stream = b"".join(table.pieces())
    for end in range(0, len(stream), 7):
        with pytest.raises(Malformed, match="not a valid Arrow stream"):
            decode_untrusted(encode(Table(table.layout, stream[:end])))


def test_a_guest_that_sends_one_is_ended_and_the_session_goes_on():
    body = encode(["save", [msgpack.unpackb(FORGERIES["compressed"]())[0].data], {}, 1])
    body = body.replace(b"\xc5", b"\xc8", 1).replace(b"\xc1table", b"\x0b\xc1table", 1)
    source = "import gc\n[c] = [o for o in gc.get_objects() if type(o).__name__ == 'Channel']\n"
    got = []
    with Session([taking(pa.Table, got)]) as session:
        session.run("kept = 1")
        result = session.run(f"{source}c.wait(c.call({body!r}))")
        assert (result.status, got) == ("crashed", [])
        assert "Arrow stream: it is compressed" in result.error
        assert session.run("kept").value == 1


def test_a_column_of_objects_is_named():
    table = pd.DataFrame({"n": [1, 2], "handle": [None, object()]})
    with Session([giving(table), taking(pd.DataFrame, [])], preload=["pandas"]) as session:
        session.run("import pandas as pd\nt = pd.DataFrame({'handle': [None, object()]})")
        for source in ("load()", "save(t)", "final_answer(t)", "final_answer({'t': t})"):
            assert "['handle'][1] is a object, which is not plain" in session.run(source).error
        assert session.run("t").value.endswith("[2 rows x 1 columns]")
        with pytest.raises(UsageError, match=r"v\['handle'\]\[1\]"):
            session.run("v", variables={"v": table})


def test_a_type_that_cannot_cross_is_named():
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [ONE])
    with pytest.raises(CannotCross, match="a column, 'odd', that has the type sparse_union"):
        encode(pa.table({"odd": union}))


def test_a_table_past_the_limit(monkeypatch):
    monkeypatch.setattr(tables.Crossing, "most_bytes", 1000)
    tools = [giving(pd.DataFrame({"n": range(200)})), taking(pd.DataFrame, [])]
    with Session(tools, preload=["pandas"]) as session:
        assert "result is a table too big to send: its 200 rows" in session.run("load()").error
        session.run("import numpy, pandas\nt = pandas.DataFrame({'n': numpy.zeros(20_000_000)})")
        for source in ("save(t)", "final_answer(t)"):
            assert "too big to send: its 20,000,000 rows" in session.run(source).error
        assert session.run("t").value.endswith("[20000000 rows x 1 columns]")

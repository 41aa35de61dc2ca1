"""Libraries that models reach for work in the sandbox, and leave no false alarm on stderr."""

import importlib.util
import os

import pytest

from enactor import Session, tool
from enactor.guest.wire.tables import as_rows
from enactor.guest.wire.values import plain
from tests.support.machines import FALSE_ABI_6, fork_server, use

TIERS = ["native", "native:landlock"]


@pytest.mark.slow
@pytest.mark.parametrize("backend", TIERS)
def test_joblib(open_session, backend):
    session = open_session(backend=backend)
    result = session.run("""
import joblib, numpy, os
big, parent = numpy.ones(10**6), os.getpid()
def job(array, n): return int(array.sum()) + n, os.getpid() != parent
joblib.Parallel(2)(joblib.delayed(job)(big, n) for n in range(2))
""")
    assert (result.error, result.stderr) == (None, "")
    is_forked = session.run(
        "os.environ['TMPDIR'] == '/tmp'"
    ).value  # Landlock alone has no named semaphores
    assert result.value == [(10**6, is_forked), (10**6 + 1, is_forked)]
    assert session.run("import time; time.sleep(0.5)").stderr == ""


@pytest.mark.slow
@pytest.mark.parametrize("backend", TIERS)
@pytest.mark.parametrize("has_workspace", [False, True])
def test_a_large_lazy_sort_in_polars(tmp_path, backend, has_workspace):
    (folder := tmp_path / "work").mkdir()
    with Session(backend=backend, workspace=folder if has_workspace else None) as session:
        result = session.run("""
import polars as pl
numbers = pl.int_range(2_000_000, eager=True) * 7919 % 10007
pl.LazyFrame({"n": numbers}).sort("n").collect()["n"][-1]
""")
    assert (result.error, result.stderr, result.value, result.artifacts) == (None, "", 10006, [])


@pytest.mark.skipif(not os.path.exists("/usr/bin/node"), reason="needs the system's node")
def test_node_starts_though_openssls_config_is_closed(open_session):
    session = open_session(backend="native:landlock")
    result = session.run("import subprocess; subprocess.getstatusoutput('node -p 6*7')")
    assert result.value == (0, "42")
    assert session.run("open('/etc/ssl/openssl.cnf')").status == "error"


def test_a_kernel_that_refuses_the_scopes_it_claims_is_used_as_abi_5(tmp_path, monkeypatch):
    with fork_server(tmp_path, FALSE_ABI_6) as server:
        use(monkeypatch, server)
        assert server.facts()["landlock_abi"] == 5
        with Session(backend="native") as session:
            assert session.run("import os; os.kill(os.getpid(), 0)").status == "ok"
            assert "ProcessLookupError" in session.run(f"os.kill({os.getpid()}, 0)").error


@tool(effect="read")
def echo(value):
    return value


@pytest.fixture(scope="module")
def tables():
    with Session([echo], journal=":memory:") as session:
        session.run("""
import pandas as pd, polars as pl
months = pd.period_range("2024-01", periods=2, freq="M")
frame = pd.DataFrame({"month": months, "bin": pd.cut([5, 15], [0, 10, 20]), "n": [1, 2]})
""")
        yield session


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("frame[:1]", [{"month": "2024-01", "bin": "(0, 10]", "n": 1}]),
        ("frame.groupby('month').n.sum()", {"2024-01": 1, "2024-02": 2}),
        ("frame.bin.value_counts().to_dict()", {"(0, 10]": 1, "(10, 20]": 1}),
        (
            "frame[:1].pivot(index='month', columns='bin', values='n')",
            [{"month": "2024-01", "(0, 10]": 1}],
        ),
        (
            "frame[:1].pivot(index='bin', columns='month', values='n')",
            [{"bin": "(0, 10]", "2024-01": 1}],
        ),
        ("frame.month.shift()", [None, "2024-01"]),
        ("frame.month - months[0]", ["0ME", "ME"]),
        ("frame.dtypes", {"month": "period[M]", "bin": "category", "n": "int64"}),
        ("months", ["2024-01", "2024-02"]),
        ("pl.DataFrame({'a': [[1]], 'b': [{'c': None}]})", [{"a": [1], "b": {"c": None}}]),
        ("pl.Series([1, None])", [1, None]),
    ],
)
def test_cells_and_tables_cross(tables, code, value):
    result = tables.run(f"echo({code})")
    assert (result.error, result.value) == (None, value)
    assert as_rows(plain(tables.run(f"final_answer({code})").value)) == value


def test_arrow_values_cross(tables):
    if not importlib.util.find_spec("pyarrow"):
        pytest.skip("pyarrow is not installed")
    tables.run("import pyarrow as pa\ntable = pa.table({'a': [[1]], 'b': [None]})")
    code = "echo([table, table['a'], table['a'][0], table.to_pandas(types_mapper=pd.ArrowDtype)])"
    rows = [{"a": [1], "b": None}]
    assert tables.run(code).value == [rows, [[1]], [1], rows]


def test_a_last_expression_is_shown_as_in_a_notebook(tables):
    assert str(tables.run("pl.DataFrame({'a': [1]})")).startswith("shape: (1, 1)")
    assert tables.run("[months[0]]").value == ["Period('2024-01', 'M')"]
    assert "is a LazyFrame" in tables.run("echo(pl.LazyFrame({'a': [1]}))").error


# Installs a font of filled squares for some Chinese and Thai characters.
CHARTS = """
import io, os
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen

pen = TTGlyphPen(None)
pen.moveTo((0, 0)), pen.lineTo((0, 900)), pen.lineTo((900, 900)), pen.lineTo((900, 0))
pen.closePath()
font = FontBuilder(1000)
font.setupGlyphOrder([".notdef", "square"])
font.setupCharacterMap(dict.fromkeys(map(ord, "销售额ยอด"), "square"))
font.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "square": pen.glyph()})
font.setupHorizontalMetrics(dict.fromkeys([".notdef", "square"], (1000, 0)))
font.setupHorizontalHeader(ascent=900, descent=-100)
font.setupNameTable({"familyName": "A Sans", "styleName": "Regular"})
font.setupOS2(), font.setupPost()
os.makedirs(folder := os.path.expanduser("~/.fonts"))
font.save(f"{folder}/squares.ttf")

import matplotlib.pyplot as plt

def drawn(title, **style):
    figure = plt.figure(figsize=(2, 1))
    figure.text(0, 0.5, title, **style)
    for kind in ("pdf", "svg", "raw"):
        figure.savefig(file := io.BytesIO(), format=kind)
    plt.close()
    return file.getvalue()
"""


@pytest.fixture(scope="module")
def charts():
    with Session(journal=":memory:") as session:
        assert session.run(CHARTS).error is None
        yield session


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "drawn('销售额') == drawn('销售额', family=['DejaVu Sans', 'A Sans'])",
        "drawn('Q1 ยอด', weight='bold') == drawn('Q1 ยอด', weight=700, family=['sans', 'A Sans'])",
        "drawn('销售额', family='SimHei') == drawn('销售额')",
        "with plt.rc_context({'font.sans-serif': ['SimHei']}):\n"
        "    same = drawn('销售额'), drawn('2024')\n"
        "same == (drawn('销售额'), drawn('2024'))",
        "drawn('销售$x^2$') == drawn('销售$x^2$', family='A Sans')",
    ],
)
def test_a_chart_uses_the_installed_font_that_has_its_characters(charts, code):
    result = charts.run(code)
    assert (result.error, result.stderr, result.value) == (None, "", True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "note"),
    [
        ("plt.title('\\u0378\\u0379', family='SimHei'); plt.show()", "No installed font can draw"),
        ("plt.title('\\u0378 $x$')", "No installed font can draw"),
        ("plt.title('Sales', family='Unheard Of')", "has another font: Unheard Of."),
    ],
)
def test_with_no_such_font_an_action_gets_one_note(charts, code, note):
    for _ in range(2):
        (line,) = charts.run(code).stderr.splitlines()
        assert note in line
    assert charts.run("1").stderr == ""

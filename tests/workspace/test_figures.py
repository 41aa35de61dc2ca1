"""matplotlib and pandas in the sandbox."""

import math
import os

import pytest

from enactor import Session
from enactor.journal import prune, read_contents, reading
from enactor.session import _executor, contents_of

pytest.importorskip("matplotlib")
pytest.importorskip("pandas")


@pytest.fixture
def session():
    with Session(preload=["pandas", "matplotlib.pyplot"]) as session:
        session.run("import pandas as pd, matplotlib.pyplot as plt")
        yield session


def test_a_cold_import_is_quiet_and_leaves_nothing_in_the_workspace(tmp_path):
    (folder := tmp_path / "folder").mkdir()
    with Session(workspace=folder) as session:
        result = session.run("import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()")
    assert (result.status, result.stdout, result.stderr) == ("ok", "", "")
    assert [artifact.media_type for artifact in result.artifacts] == ["image/png"]
    assert not list(folder.iterdir())


def test_open_figures_are_kept_once_and_closed(session):
    result = session.run(
        "show(plt.subplots()[1])\nplt.figure().gca().bar([1], [2])\nplt.figure()\n1/0"
    )
    assert [picture.is_shown for picture in result._pictures] == [True, False]
    assert [artifact.media_type for artifact in result.artifacts] == ["image/png"] * 2
    assert all(artifact.data.startswith(b"\x89PNG") for artifact in result.artifacts)
    assert "Files written" not in str(result)
    after = session.run("plt.get_fignums()")
    assert (after.value, after.artifacts) == ([], [])


SAVING = """
import io
from PIL import Image
def saved():
    plt.savefig(file := io.BytesIO())
    found = {colour[:3] for _, colour in Image.open(file).getcolors(1 << 24)}
    return ["red"] * ((255, 0, 0) in found) + ["blue"] * ((0, 0, 255) in found)
def bar(colour):
    plt.bar([colour], [1], color=colour)
"""
TWO = "plt.figure(1); bar('red'); plt.figure('b'); bar('blue'); "


@pytest.mark.slow
def test_savefig_saves_the_chart_that_was_closed(session):
    session.run(SAVING)
    for *actions, colours in [
        ("bar('red'); plt.show(); saved()", ["red"]),
        ("bar('red'); plt.show(); plt.tight_layout(); plt.show(); saved()", ["red"]),
        ("bar('blue')", "1", "saved()", ["blue"]),
        ("bar('red'); plt.gcf().show()", "saved()", ["red"]),
        ("bar('blue'); show(plt.gcf())", "saved()", ["blue"]),
        ("bar('red'); plt.show(); bar('blue'); plt.show(); saved()", ["blue"]),
        (TWO + "plt.figure(1); plt.show(); saved()", ["red"]),
        (TWO + "plt.show(); plt.figure(1); saved()", ["red"]),
        (TWO + "plt.figure(1)", "plt.figure('b'); saved()", ["blue"]),
    ]:
        result = [session.run(action) for action in actions][-1]
        assert (result.value, result.stderr) == (colours, ""), actions


def test_savefig_says_why_it_has_no_chart(session):
    session.run(SAVING)
    for after, colours, note in [
        ("plt.title('Late')", [], "Draw the chart again"),
        ("bar('blue'); plt.close()", [], "blank"),
        ("bar('blue'); plt.clf()", [], "blank"),
        ("plt.figure()", [], "blank"),
        ("saved()", ["red"], "saved again"),
    ]:
        result = session.run(f"bar('red'); plt.show(); {after}; saved()")
        assert result.value == colours
        assert note in result.stderr


def test_a_figure_that_cannot_be_drawn_does_not_fail_the_action(session):
    result = session.run("plt.title(r'$\\nonsense$')\n7")
    assert (result.value, result.artifacts) == (7, [])
    assert "Figure 1 could not be drawn" in result.stderr


def test_a_preloaded_matplotlib_keeps_nothing_on_the_host(session):
    folder = session.run("import matplotlib\nmatplotlib.get_cachedir()").value
    assert not os.path.exists(folder)


def test_a_table_is_short_and_names_what_it_hides(session):
    table = "pd.DataFrame({{f'column_{{n}}': range(1000) for n in range({})}})"
    narrow = session.run(f"print({table.format(12)})").stdout
    assert len(narrow.splitlines()) < 20
    assert "[1000 rows x 12 columns]" in narrow
    assert all(f"column_{n}" in narrow for n in range(12))
    wide = str(session.run(table.format(43)))
    assert "[3 columns not shown: column_20, column_21, column_22]" in wide
    assert "[2 rows x 1 columns]" in str(session.run("pd.DataFrame({'a': [1, 2]})"))


def test_a_picture_outlives_the_pruning_of_another_run_that_has_it(journal_path, monkeypatch):
    source = "from PIL import Image\nshow(Image.new('RGB', (8, 8)))"
    with Session() as earlier:
        earlier.run(source)

    def keep_then_prune(journal, *rest):
        kept = keep(journal, *rest)
        assert prune(journal, math.inf, contents_of, dry_run=False).runs == [earlier.id]
        return kept

    keep = _executor.keep_pictures
    monkeypatch.setattr(_executor, "keep_pictures", keep_then_prune)
    with Session() as session:
        [picture] = session.run(source).artifacts
    with reading(str(journal_path)) as journal:
        assert read_contents(journal, picture.sha256) == picture.data

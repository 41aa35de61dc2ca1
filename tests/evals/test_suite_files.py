import csv
import io
import json
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from enactor import UsageError
from enactor.evals._scoring import describe_expect
from enactor.evals._suite_files import read_tasks

HEADER = "id,task,expect,tolerance\n"
CSV = HEADER + '007,"Café, or tea?",no,\npi,Pi?,3.142,0.01\nset,"Which\nones?",b|a,\n'
TASKS = [
    ("007", "Café, or tea?", "no"),
    ("pi", "Pi?", "3.142 ± 0.01"),
    ("set", "Which\nones?", "{a, b}"),
]
OBJECTS = [
    {"id": "007", "task": "Café, or tea?", "expect": False},
    {"ID": "pi", "task": "Pi?", "expect": {"number": 3.142, "tolerance": 0.01}, "note": "x"},
    {"id": "set", "task": "Which\nones?", "expect": ["a", "b"], "tolerance": None},
]
SEMICOLONS = (
    'id;task;expect;tolerance\n007;Café, or tea?;no\npi;Pi?;3,142;0,01\nset;"Which\nones?";a|b'
)
YAML = """\
- {id: 007, task: "Café, or tea?", expect: no}
- id: pi
  task: Pi?  # a comment
  expect: 3.142
  tolerance: 1e-2
- id: set
  task: |
    Which
    ones?
  expect: {a, b}
"""
SAVED = {
    "clean.csv": CSV,
    "UPPER.CSV": CSV,
    "bom.csv": CSV.encode("utf-8-sig"),
    "utf16.csv": CSV.encode("utf-16"),
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "title.csv": "My tasks,,,\n\n" + CSV,
    "blanks.csv": CSV.replace("\npi", "\n\n,,,\npi") + " , ,\n",
    "header.csv": CSV.replace(HEADER, " ID , Task,EXPECT,Tolerance,Notes,,\n"),
    "trailing.csv": CSV.replace("0.01", "0.01,,"),
    "semicolons.csv": SEMICOLONS,
    "sep.csv": "sep=;\n" + SEMICOLONS,
    "tabs.tsv": SEMICOLONS.replace(";", "\t"),
    "lines.jsonl": "\r\n\r\n".join(map(json.dumps, OBJECTS)),
    "list.json": json.dumps(OBJECTS, indent=2).encode("utf-16"),
    "wrapped.json": json.dumps({"tasks": OBJECTS}),
    "plain.yaml": YAML,
    "wrapped.yml": "tasks:\n" + YAML,
}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
REFUSED = [
    *(
        ("s.csv", f"{HEADER}a,{task},1".encode(encoding), "not UTF-8 text at line 2")
        for task, encoding in [
            ("Сколько?", "cp1251"),
            ("合計はいくら", "cp932"),
            ("Numéro?", "mac-roman"),
            ("Numéro?", "cp850"),
            ("Ile wpłat?", "cp1250"),
            ("주문은 몇 개입니까?", "cp949"),
        ]
    ),
    ("s.csv", CSV.encode() + "b,Thé?,1".encode("cp1252"), "not UTF-8 text at line 6"),
    ("s.yaml", YAML.encode("cp1252"), "not UTF-8 text at line 1"),
    ("s.csv", CSV.replace("tolerance", "tolerence"), "row 1: 'tolerence'.*`tolerance`"),
    ("s.csv", CSV + "pi,Again?,3\n", "row 5: the id 'pi' is also that of row 3"),
    ("s.csv", HEADER + "a,Count.\n", "row 2: `expect` is empty"),
    ("s.csv", "id,task\na,Count.\n", "row 1: `expect` is missing"),
    ("s.csv", "a,Count.,1\n", "row 1: there is no header"),
    ("s.csv", "id,task,expect\na,One, two,3\n", "row 2: there are more cells"),
    ("s.csv", HEADER + 'a,"Count.,1\nb,Count.,2\n', "row 2: this is not CSV"),
    ("s.csv", HEADER + "a,Count.,1,lots\n", "row 2: .*tolerance must be"),
    ("s.csv", HEADER + 'a,Count.,"3,14"\n', "row 2: 3,14 can be read in two ways"),
    ("s.csv", "id;task;expect\na;Count.;1.234\n", "row 2: 1.234 can be read in two ways"),
    ("s.csv", "id,task,expect,images\na,See.,1,gone.png\n", "row 2: there is no image"),
    ("s.csv", HEADER, "has no tasks"),
    ("s.xlsx", b"PK\x03\x04", "workbook"),
    ("s.toml", "", "must end in"),
    ("s.jsonl", '\n{"id": "a", task}', "line 2: this is not JSON"),
    ("s.jsonl", '{"id": 1, "task": "x", "expect": 1, "expect": 2}', "line 1: 'expect' .* twice"),
    ("s.json", "[1]", "item 1: a task must be an object"),
    ("s.json", "[" * 100_000, "nested too deeply"),
    ("s.yaml", "- id: a\n  task: x\n  expect: 1\n  id: b\n", "line 4: 'id' is there twice"),
    ("s.yaml", "- id: a\n  task: Find order #7\n  expect: 1\n", "line 2: .*from the #"),
    ("s.yaml", "- id: a\n  task: Note: this\n", "line 2: this is not YAML"),
    ("s.yaml", "- {id: a, task: x, expect: !!python/name:os.sep ''}", "line 1: the tag"),
    ("s.yaml", BOMB + "tasks: [{id: a, task: x, expect: *a40}]", "aliases"),
    ("s.yaml", "- {id: a, task: x, expect: &self [*self]}", "nested too deeply"),
]


def read(name, content, warn=lambda warning: None):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [(task.id, task.task, describe_expect(task)) for task in read_tasks(path, warn)]


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_tasks(name):
    assert read(name, SAVED[name], pytest.fail) == TASKS


def test_the_plain_csv_of_excel_is_read_with_a_warning_that_shows_how():
    warnings = []
    assert read("s.csv", CSV.replace("\n", "\r\n").encode("cp1252"), warnings.append) == TASKS
    [warning] = warnings
    assert "read as Windows-1252, which gives 'Café'." in warning


@pytest.mark.parametrize(
    "task",
    [
        "Où?",
        "Armènia",
        "5 µm ± 2",
        "„groß“",
        "In €?",
        "a\xa0b",
        "Cœur",
        "\x1b[1mOù",
        "Hvað er þetta?",
    ],
)
def test_a_few_western_letters_are_enough(task):
    [found] = read("s.csv", f"{HEADER}a,{task},1".encode("cp1252"), lambda _: None)
    assert task in found


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[r[2] for r in REFUSED])
def test_a_fault_is_named_with_its_file_and_row(name, content, message):
    with pytest.raises(UsageError, match=f"{name}.*{message}"):
        read(name, content)


@pytest.mark.parametrize(
    ("cell", "meant"),
    [
        ("1.234,50 €", "1234.50"),
        ("1 234,5", "1234.5"),
        ("$1,234.50", "1234.50"),
        ("3,5 ± 0,25", "3.5 ± 0.25"),
        ("1.2.3", "1.2.3"),
        ("007", "007"),
        ('["a", 1]', "{1, a}"),
    ],
)
def test_cells(cell, meant):
    assert read("s.csv", f"id;task;expect\na;x;{cell}") == [("a", "x", meant)]


def test_images_are_beside_the_suite(tmp_path):
    (tmp_path / "a b.png").touch()
    suite = tmp_path / "s.csv"
    suite.write_text("id,task,expect,images,tools,kind\na,See.,1,a b.png,find|count,vision\n")
    [task] = read_tasks(suite, pytest.fail)
    assert task.images == (tmp_path / "a b.png",)
    assert (task.tools, task.kind) == (("find", "count"), "vision")


TEXT = st.text("aé7 ,;\t\n\"'#:|=-", min_size=1).map(str.strip).filter(bool)


@given(st.dictionaries(TEXT, st.tuples(TEXT, st.integers()), min_size=1), st.sampled_from(",;\t"))
def test_what_is_written_is_read_back(suite, delimiter):
    rows = [(id, task, str(expect)) for id, (task, expect) in suite.items()]
    objects = [{"id": id, "task": task, "expect": expect} for id, (task, expect) in suite.items()]
    table = io.StringIO()
    csv.writer(table, delimiter=delimiter).writerows([("id", "task", "expect"), *rows])
    assert read("s.csv", table.getvalue()) == rows
    assert read("s.jsonl", "\n".join(map(json.dumps, objects))) == rows
    assert read("s.yaml", yaml.safe_dump(objects)) == rows


@given(st.sampled_from(list(SAVED)), st.integers(0, 200), st.integers(0, 9), st.binary(max_size=4))
def test_a_damaged_file_is_read_or_refused(name, place, cut, noise):
    data = SAVED[name].encode() if isinstance(SAVED[name], str) else SAVED[name]
    with suppress(UsageError):
        assert read(name, data[:place] + noise + data[place + cut :])

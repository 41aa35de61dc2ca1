import pytest
from hypothesis import given
from hypothesis import strategies as st

from enactor.agent import visible_text
from enactor.models._markup import TextActions, find_actions, unfence

FENCE_IN_STRING = 'doc = """\n```python\nwipe()\n```\n"""'


@pytest.mark.parametrize(
    ("text", "blocks"),
    [
        ("The answer is 4.", []),
        ("```\nwipe()\n```\n```python\na\n```", ["a"]),
        ("```python\nw = 5\n```\nThen:\n```python\nprint(w + 1)\n```", ["w = 5", "print(w + 1)"]),
        ("```py\na\n```\n```Python\nb\n```\n``` python3 title=x\nc\n```", ["a", "b", "c"]),
        ("```pycon\n>>> a\n```\n```json\n{}\n```", []),
        ("```python\r\na\r\nb\r\n```\r\n", ["a\nb"]),
        ("1. Go:\n   ```python\n   if a:\n       b\n   ```", ["if a:\n    b"]),
        ("1. ```python\n   a\n   ```", ["a"]),
        ("  ```python\nif a:\n  b\n  ```", ["if a:\n  b"]),
        ("  ```python\n  s = '''\n     x\n y'''\n  ```", ["s = '''\n   x\ny'''"]),
        ("~~~python\n~~~a\n~~~\n````python\nb\n`````", ["~~~a", "b"]),
        (f"```python\n{FENCE_IN_STRING}\n```", [FENCE_IN_STRING]),
        ("```python\ns = '```'  # don't \"\"\"\n```\nok", ["s = '```'  # don't \"\"\""]),
        ("```python\ns = '''\n```\n```python\nb\n```", ["s = '''", "b"]),
        ("<think>\n```python\nwipe()\n```\n</think>```python\na\n```", ["a"]),
        ("<think>\n```python\nwipe()\n```", []),
        ("```python\nwipe()\n```\n</think>\n```python\na\n```", ["a"]),
        ("```python\nwipe()\n</think>\n```python\na\n```", ["a"]),
        ("```python\nprint('<think>')  # </think>\n```", ["print('<think>')  # </think>"]),
        ("Strip `<think>` tags:\n```python\na\n```", ["a"]),
        ("````markdown\n```python\nwipe()\n```\n````\n```python\na\n```", ["a"]),
        ("> ```python\n> wipe()\n> ```\n```python\na\n```", ["a"]),
        ("Let me see: ```python\nprint(1)```", ["print(1)"]),
        ("```python\na\n``` Done.", ["a"]),
        ("```python\na\n```python\nb\n```", ["a", "b"]),
        ("```python print(1)```", ["print(1)"]),
        ("Never write ```python wipe()```\n```python\na\n```", ["a"]),
        ("I use ```python blocks for that.\nThey run.", []),
        ("```python\n\n```", []),
        ("```python\na", ["a"]),
        ("```ipython\na\n```\n```python3.12\nb\n```", ["a", "b"]),
        ("```python\n    if a:\n      b\n```", ["if a:\n  b"]),
        ("<THINK>\n```python\nwipe()\n```\n</THINK>", []),
        ("<thinking>\n```python\nwipe()\n```\n</thinking>\n```python\na\n```", ["a"]),
        ("No <thinking> needed.\n```python\na\n```", ["a"]),
        ("Well <think> maybe\n```python\nwipe()\n```", []),
        ("```python\nwipe()\n```\nno </think> fine", []),
    ],
)
def test_blocks(text, blocks):
    assert find_actions(text, cut_off=False) == TextActions(blocks)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("```python\ndelete(", TextActions([], unfinished=True)),
        ("```python", TextActions([], unfinished=True)),
        ("```python\na\n```\n```python\nb\n``", TextActions(["a"], unfinished=True)),
        ("```python\ns = '''\n```\n```python\nwipe()\n```", TextActions([], unfinished=True)),
        ("```python\na\n```", TextActions(["a"])),
        ("```json\n{", TextActions([])),
        ("<think>```python\na", TextActions([])),
    ],
)
def test_a_reply_that_was_cut_off(text, expected):
    assert find_actions(text, cut_off=True) == expected


@pytest.mark.parametrize(
    "code", ["```python\na\n```", "\n```\na\n```\n", "~~~py\r\na\r\n~~~", "```py a```", "```\na"]
)
def test_unfence_removes_a_wrapping_fence(code):
    assert unfence(code) == "a"


@pytest.mark.parametrize(
    "code", ["", " a\n", "~~~a", FENCE_IN_STRING, "```sh\nls\n```", "```\na\n```\n```\nb\n```"]
)
def test_unfence_leaves_anything_else(code):
    assert unfence(code) == code


@pytest.mark.parametrize(
    ("text", "visible"),
    [
        ("<think>hm</think>\n\n4", "4"),
        ("hm</think>4", "4"),
        ("4<think>hm", "4"),
        ("Models write <think> first.", "Models write <think> first."),
        ("They end with </think>.", "They end with </think>."),
        ("<thinking>hm</thinking>4", "<thinking>hm</thinking>4"),
        ("<think>drop '</think>' here</think>4", "4"),
        ("```html\n<think>x</think>\n```", "```html\n<think>x</think>\n```"),
    ],
)
def test_visible_text(text, visible):
    assert visible_text(text) == visible


@pytest.mark.parametrize("unit", ["`", "``` ", "~~~py ", "```py\n'''\n```\n", "<think>", " ", "'"])
def test_a_long_repetitive_reply_is_read(unit):
    assert not find_actions("```py\na\n```\n" + unit * 30_000, cut_off=False).unfinished


LINES = ["a = 1", "if a:\n    b", "s = '```'", "t = '</think>'", "# it's <think>", FENCE_IN_STRING]
programs = st.lists(st.sampled_from(LINES), min_size=1, max_size=4).map("\n".join)
asides = st.sampled_from(
    ["", "It's so.", "```\nwipe()\n```", "<think>```python\nwipe()\n```</think>", "Use `x`."]
)
fences = st.sampled_from(["```", "````", "~~~"])


@given(st.lists(st.tuples(asides, fences, programs)), st.sampled_from(["\n", "\r\n", "\n   "]))
def test_every_program_comes_back_whole(parts, newline):
    text = "".join(f"\n{aside}\n{fence}python\n{code}\n{fence}" for aside, fence, code in parts)
    actions = find_actions(text.replace("\n", newline), cut_off=False)
    assert actions == TextActions([code for _, _, code in parts])


@given(programs, st.data())
def test_no_part_of_a_cut_off_program_runs(code, data):
    text = f"```python\n{code}\n```"
    end = data.draw(st.integers(len("```python"), len(text) - 1))
    assert find_actions(text[:end], cut_off=True) == TextActions([], unfinished=True)


PIECES = ["```", "~~~", "python", "\n", "\r\n", " ", "'''", '"', "\\", "#", "<think>", "</think>"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_is_read(text):
    actions = find_actions(text, cut_off=False)
    assert not actions.unfinished
    assert all(actions.blocks)
    assert max(len(visible_text(text)), len(unfence(text))) <= len(text)

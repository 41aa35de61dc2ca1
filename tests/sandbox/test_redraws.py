"""Output that redraws itself reaches the model as each line's last state."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enactor.sandbox._contract import Capture


def captured(*pieces, limit=10**6):
    capture = Capture(limit)
    for piece in pieces:
        capture.add(piece.encode())
    return capture.take()


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("\rleft: 100\rleft: 9\n", "left: 9\n"),
        ("1%\r2%\rreal\n3%\r", "real\n3%"),
        ("1%\r2%\r\nreal\n", "2%\nreal\n"),
        ("wait |\b/\b-\bdone\n", "wait done\n"),
        ("1/2 [=>.]" + "\b" * 9 + "\r2/2 [===]\n", "2/2 [===]\n"),
        ("\x1b[?25l\x1b[32m1%\x1b[0m\r\x1b[2K\x1b[32m2%\x1b[0m\n\x1b[?25h", "2%\n"),
        ("a 1\nb 1\n\x1b[2Aa 2\nb 2\n", "a 2\nb 2\n"),
        ("a 1\nb 1\n\x1b[2F\x1b[Jdone\n", "done\n"),
        ("a 1\nb 1\x1b[1A\x1b[1Ga 2\x1b[1B\x1b[3Db 2\n", "a 2\nb 2\n"),
    ],
)
def test_each_line_keeps_its_last_state(written, shown):
    assert captured(written) == captured(*written) == shown


@pytest.mark.parametrize(
    "text",
    [
        "a,b \r\n1,2\r\r\n",
        "\x1b[31mred\x1b[0m \x1b[2J\x1b[",
        "x" * 10_000 + "\n" + "line \n" * 500 + "\n\n",
    ],
    ids=["endings", "colours", "long"],
)
def test_other_text_is_untouched(text):
    assert captured(text) == captured(*text) == text


PIECES = ["\r", "\n", "\b", "\x1b[A", "\x1b[99A", "\x1b[B", "\x1b[K", "\x1b[J", "\x1b[9999C", "ab"]


@pytest.mark.slow
@given(st.lists(st.sampled_from([*PIECES, "é\n" * 130])).map("".join), st.integers(1, 40))
def test_how_the_pipe_splits_it_makes_no_difference(text, size):
    assert captured(*(text[at : at + size] for at in range(0, len(text), size))) == captured(text)


def test_tqdm(open_session):
    result = open_session().run("""
import sys
from tqdm import tqdm
for n in tqdm(range(2000), mininterval=0, miniters=1, desc="outer"):
    if n == 1000:
        tqdm.write("row 1000 is odd", file=sys.stderr)
    if n % 500 == 0:
        for _ in tqdm(range(3), mininterval=0, leave=False): pass
""")
    assert re.fullmatch(r"row 1000 is odd\nouter: 100%.* 2000/2000 .*\n", result.stderr)


def test_a_bar_on_monty(open_session):
    code = "for n in range(2000): print(f'\\r{n}', end='')"
    assert open_session(backend="monty").run(code).stdout == "1999"

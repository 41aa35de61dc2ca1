"""`enactor serve` keeps its heap in one arena. An import leaves the allocator as it is."""

import os
import platform
import subprocess
import sys

import pytest

PROGRAM = """
import ctypes, threading
from enactor.cli._heap import keep_heap_compact
{}
thread = threading.Thread(target=bytearray, args=[10_000])
thread.start()
thread.join()
ctypes.CDLL(None).malloc_stats()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has such arenas")
@pytest.mark.parametrize(("call", "arenas"), [("keep_heap_compact()", 1), ("", 2)])
def test_threads_share_an_arena_only_once_that_is_asked_for(call, arenas):
    env = {name: value for name, value in os.environ.items() if name != "MALLOC_ARENA_MAX"}
    command = [sys.executable, "-c", PROGRAM.format(call)]
    stats = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stderr
    assert stats.count("Arena ") == arenas

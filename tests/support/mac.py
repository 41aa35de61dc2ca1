"""A host that passes for a Mac, and uses a real container: IMAGE FOLDER HOST. Turns are scripted.

Only Python's view of the host is simulated. The kernel and the file system are Linux's, and no
virtual machine lies between them and the container.
"""

import asyncio  # noqa: F401
import contextlib
import fcntl
import os
import random
import select
import socket
import sys
import sysconfig
import urllib.request  # noqa: F401
from pathlib import Path

_LINUX_ONLY = {
    os: "O_PATH O_NOATIME O_TMPFILE ST_NOATIME eventfd pidfd_open pipe2 memfd_create getxattr "
    "setxattr listxattr sched_getaffinity sched_setaffinity fdatasync posix_fallocate "
    "posix_fadvise copy_file_range getresuid waitid",
    select: "epoll POLLRDHUP",
    socket: "SOCK_SEQPACKET MSG_NOSIGNAL SOCK_CLOEXEC SOCK_NONBLOCK SO_PEERCRED",
    fcntl: "F_OFD_GETLK F_OFD_SETLK F_SETPIPE_SZ",
}


def become_a_mac():
    sysconfig.get_config_vars()  # like the imports above, it needs the real platform
    sys.platform = "darwin"
    sys.modules["selectors"].DefaultSelector = sys.modules["selectors"].PollSelector
    for module, names in _LINUX_ONLY.items():
        for name in names.split():
            vars(module).pop(name, None)
    sys.addaudithook(_refuse_linux)


def _refuse_linux(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/")):
        raise FileNotFoundError(arguments[0])
    if event == "ctypes.dlsym" and str(arguments[1]).startswith(("inotify", "syscall", "prctl")):
        raise AttributeError(arguments[1])


def main(image, folder, host):
    from enactor import Container, Limits, Session, Workspace
    from tests.resume.test_nothing_silent import Office
    from tests.support.command_line import dispatch

    for _ in range(2):
        with Session() as session:
            assert session.backend == "monty"

    backend, data = Container(image=image), random.Random(0).randbytes(3 * 2**20)
    (folder / ".env").write_text("secret")
    (folder / "big").write_bytes(data)
    credentials = {host: {"X-Key": "canary-31f7"}}
    workspace = Workspace(folder, packages=["alpha"], egress=[host], credentials=credentials)
    with Session(workspace=workspace, backend=backend, limits=Limits(seconds=60)) as session:
        made = session.run("import alpha, os\nopen('made', 'w').write(alpha.VERSION)")
        assert [artifact.path for artifact in made.artifacts] == ["made"], made
        assert "is hidden" in session.run("open('.env')").error
        assert session.run("os._exit(1)").status == "crashed"
        fetch = f"import urllib.request as r\nr.urlopen('http://{host}').read(), alpha.VERSION"
        assert tuple((got := session.run(fetch)).value or ()) == (b"hello", "1.0"), got

    office = Office(folder)
    office.options["backend"] = backend
    code = "open('big', 'ab').write(b'+'); ask(); open('big', 'ab').write(b'!')"
    run = office.resume(office.start(code))
    assert (run.status, run.warnings) == ("done", []), run
    assert (folder / "big").read_bytes() == data + b"+!"
    with contextlib.redirect_stdout(sys.stderr):
        assert dispatch(["undo", run.id]) == 0
    assert (folder / "big").read_bytes() == data
    print("done")


if __name__ == "__main__":
    become_a_mac()
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3])

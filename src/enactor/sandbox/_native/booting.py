"""Starting a fork server's process. It imports little, since a cold start waits for all of it."""

import contextlib
import importlib.util
import os
import site
import socket
import subprocess
import sys
import tempfile

from enactor import guest
from enactor._errors import SandboxError
from enactor.sandbox._processes import GUEST_ENVIRONMENT, explaining_shortage

BOOT = os.path.join(guest.__path__[0], "boot.py")


class Booted:
    """The process, and the host's ends of its control socket and of its standard error."""

    def __init__(self, preload: tuple[str, ...], boot: str = BOOT) -> None:
        try:
            temporary = tempfile.gettempdir()
        except OSError:
            raise SandboxError("No temporary folder is writable. Set TMPDIR to one.") from None
        with explaining_shortage(), contextlib.ExitStack() as on_failure:
            pair = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            ours, theirs = map(on_failure.enter_context, pair)
            # Not a pipe, which a preloaded module's warnings could fill while nobody reads it.
            errors = on_failure.enter_context(tempfile.TemporaryFile(buffering=0))
            # By exec, with a built environment: a fork of the host would hold all of its secrets.
            # Not -I, which would ignore the hash seed.
            command = [sys.executable, "-S", "-s", "-P", "-X", "utf8", boot]
            command += [str(theirs.fileno()), temporary, " ".join(preload)]
            self.popen = subprocess.Popen(
                command + package_folders(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                pass_fds=[theirs.fileno()],
                env=_environment(),
                cwd="/",
                start_new_session=True,  # Ctrl-C is the host's to handle
            )
            on_failure.pop_all()
        theirs.close()
        self.socket, self.errors = ours, errors


def _environment() -> dict[str, str]:
    inherited = ("LD_LIBRARY_PATH", "TZ", "OPENBLAS_CORETYPE")
    return {
        "PATH": "/usr/bin:/bin",
        # The system's is closed to code. Node gives up if it can see that file but not read it.
        "OPENSSL_CONF": os.devnull,
        **GUEST_ENVIRONMENT,
        **{name: os.environ[name] for name in inherited if name in os.environ},
    }


def package_folders() -> list[str]:
    """Where installed packages are. The rest of `sys.path` is the user's own code."""
    installed = {*site.getsitepackages()}
    codec = importlib.util.find_spec("msgpack")
    if codec and codec.origin and "site-packages" not in codec.origin:
        installed.add(os.path.dirname(os.path.dirname(codec.origin)))
    return [
        os.path.abspath(folder)
        for folder in sys.path
        if folder in installed or folder.endswith(("site-packages", "dist-packages"))
    ]

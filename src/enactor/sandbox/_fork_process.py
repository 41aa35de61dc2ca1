"""One fork server's process: how it is started, asked for a sandbox, and ended."""

import contextlib
import importlib.util
import os
import site
import subprocess
import sys
import tempfile
from typing import Any

from enactor._errors import SandboxError, UsageError
from enactor.guest.wire import control
from enactor.sandbox._environment import GUEST_ENVIRONMENT
from enactor.sandbox._lines import Lines, explaining_shortage
from enactor.sandbox._native_errors import CannotConfine

BOOT = os.path.join(os.path.dirname(os.path.dirname(__file__)), "guest", "boot.py")


class ForkProcess:
    """For one thread at a time."""

    def __init__(self, preload: tuple[str, ...], boot: str) -> None:
        try:
            temporary = tempfile.gettempdir()
        except OSError:
            raise SandboxError("No temporary folder is writable. Set TMPDIR to one.") from None
        with explaining_shortage(), contextlib.ExitStack() as on_failure:
            ours, theirs = map(on_failure.enter_context, control.pair())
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
        self._socket, self._errors = ours, errors
        self._hello: dict[str, Any] | None = None

    @property
    def died_starting(self) -> bool:
        return self._hello is not None and self._hello["kind"] == "gone"

    @property
    def died_serving(self) -> bool:
        return self.popen.poll() is not None and (self._hello or {}).get("kind") == "hello"

    def facts(self) -> dict[str, Any]:
        """Waits until it has started."""
        if self._hello is None:
            self._hello = control.receive(self._socket)
        hello = self._hello
        if hello["kind"] == "hello":
            return hello
        if hello["kind"] == "bad_preload":
            raise UsageError(f"Cannot preload: {hello['cause']}. Remove it from `preload`.")
        cause = hello.get("cause") or f"the fork server did not start ({self._last_words()})"
        raise CannotConfine(cause)

    def spawn(self, spec: control.Spec) -> Lines:
        with explaining_shortage():
            lines = Lines()
        try:
            control.send(self._socket, "spawn", lines.theirs, spec=spec)
        except ConnectionError:
            self.popen.wait()  # so that the next try replaces it
        finally:
            lines.release_theirs()
        return lines

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            control.send(self._socket, "close")
        self._socket.close()
        if self._hello is None:
            self.popen.kill()  # still starting, so it has no sessions
        self._errors.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(0.2)  # it outlives the sessions that are still open

    def _last_words(self) -> str:
        status = self.popen.wait()
        self._errors.seek(0)
        lines = self._errors.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else f"status {status}"


def _environment() -> dict[str, str]:
    inherited = ("LD_LIBRARY_PATH", "TZ", "OPENBLAS_CORETYPE")
    return {
        "PATH": "/usr/bin:/bin",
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

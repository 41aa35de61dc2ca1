"""The host's handle on a fork server: its process, what it is asked for, and a spare sandbox."""

import atexit
import contextlib
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

from enactor import _threads
from enactor._errors import SandboxError, UsageError
from enactor.guest.wire import control
from enactor.guest.wire.tables import installed
from enactor.sandbox._contract import NOTHING, Access, Limits, Sandbox
from enactor.sandbox._native.booting import BOOT, Booted
from enactor.sandbox._native.errors import CannotConfine, TierUnavailable
from enactor.sandbox._processes import explaining_shortage
from enactor.sandbox._supervised.pipes import Pipes

_PYTHON = ".".join(map(str, sys.version_info[:3]))
_SPARE_DELAY = 0.002  # lets the session that took the last spare get its first result undisturbed


def new_spec(limits: Limits, tier: str, first_core: int) -> control.Spec:
    cores = sorted(os.sched_getaffinity(0))
    name = control.SCRATCH_PREFIX + os.urandom(8).hex()
    return control.Spec(
        tier=tier,
        scratch=os.path.join(os.path.realpath(tempfile.gettempdir()), name),
        seconds=limits.seconds,
        memory_mb=limits.memory_mb,
        cpus=[cores[(first_core + n) % len(cores)] for n in range(min(limits.cpus, len(cores)))],
        processes=limits.processes,
        disk_mb=limits.disk_mb,
    )


def grant(spec: control.Spec, access: Access, readable: Sequence[str]) -> None:
    """Add `access` to `spec`. `readable` is what any sandbox may read."""
    tier = spec["tier"]
    spec.update({"workspace": access.folder, "read_only": access.read_only})
    spec["packages"] = list(access.packages)
    if access.egress:
        from enactor.sandbox._supervised.proxy import authority

        spec.update({"egress": list(access.egress), "authority": authority().pem})
    if access.folder:
        from enactor.sandbox._native.folder_rules import host_umask, paths_to_protect, those_copied

        spec["protected"] = paths_to_protect(access, tier, readable)
        spec["expose"] = list(access.expose)
        spec["umask"] = host_umask()
        if access.copy:  # only a mount can put it at the workspace's own path
            spec["workspace_source" if tier == "namespaced" else "workspace"] = access.copy
            spec["copy"] = access.copy
            spec["protected"] = those_copied(spec["protected"], access.folder, access.copy)


class ForkProcess:
    """For one thread at a time."""

    def __init__(self, booted: Booted) -> None:
        self.popen, self._socket, self._errors = booted.popen, booted.socket, booted.errors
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
        cause = hello.get("cause") or f"the fork server did not start ({self._stderr_tail()})"
        raise CannotConfine(cause)

    def spawn(self, spec: control.Spec) -> Pipes:
        with explaining_shortage():
            pipes = Pipes()
        try:
            control.send(self._socket, "spawn", pipes.theirs, spec=spec)
        except ConnectionError:
            self.popen.wait()  # so that the next try replaces it
        finally:
            pipes.release_theirs()
        return pipes

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            control.send(self._socket, "close")
        self._socket.close()
        if self._hello is None:
            self.popen.kill()  # still starting, so it has no sessions
        self._errors.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(0.2)  # it outlives the sessions that are still open

    def _stderr_tail(self) -> str:
        status = self.popen.wait()
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace").strip().splitlines()
        return said[-1] if said else f"status {status}"


class ForkServer:
    """Starts at once and in the background, so the host can do other work meanwhile."""

    def __init__(
        self, preload: tuple[str, ...], boot: str = BOOT, booted: Booted | None = None
    ) -> None:
        self._preload, self._boot = preload, boot
        self._lock = threading.RLock()
        self._spare: tuple[object, Pipes] | None = None
        self._next_core = os.getpid()
        self._closed = False
        self.best_tier: str | None = None  # known once a sandbox has started
        self.why_not_namespaced: str | None = None
        self.process = ForkProcess(booted or Booted(preload, boot))

    def launch(
        self, limits: Limits, tier: str | None, access: Access = NOTHING
    ) -> tuple[Pipes, dict[str, Any]]:
        """A confined worker at `tier`; with None, at the best tier that this machine allows."""
        if access != NOTHING and not tier:
            self.find_best_tier()  # without it, since a fault in it must not lower the tier
        if chosen := tier or self.best_tier:
            return self._launch(limits, chosen, access)
        # The only sure probe is the whole sequence: Ubuntu grants a namespace, but no rights in it.
        try:
            launched = self._launch(limits, "namespaced")
        except TierUnavailable as error:
            self.why_not_namespaced = error.cause
            launched = self._launch(limits, "landlock")
        self.best_tier = launched[1]["tier"]
        return launched

    def find_best_tier(self) -> str:
        if self.best_tier is None:
            self.launch(Limits(), None)[0].close()
        assert self.best_tier
        return self.best_tier

    def facts(self) -> dict[str, Any]:
        """What the server found out about this machine."""
        with self._lock:
            if self.process.died_starting:  # it may have been killed
                self._restart()
            return self.process.facts()

    def refuse_if_readable(self, what: str, path: str) -> None:
        """`path` is a real path, and holds what code must not see."""
        for root in self.facts()["readable"]:
            if path.startswith(root) and path[len(root) : len(root) + 1] in ("", "/"):
                raise SandboxError(
                    f"The {what} {path} lies in {root}, which sandboxed code can read. "
                    "Choose a place outside it."
                )

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._stop()

    def _restart(self) -> None:
        self._stop()
        self.process = ForkProcess(Booted(self._preload, self._boot))

    def _stop(self) -> None:
        self._drop_spare()
        self.process.stop()

    def _launch(
        self, limits: Limits, tier: str, access: Access = NOTHING
    ) -> tuple[Pipes, dict[str, Any]]:
        if access.folder and tier == "namespaced":
            from enactor.sandbox._native.detours import refuse_detours

            refuse_detours(access)
        for _ in range(3):  # a spare, and then the server, may have been killed
            with self._lock:
                spare = self._take_spare(self._spare_key(limits, tier, access))
                pipes = spare or self._request(limits, tier, access)
                facts = self.facts()
            try:
                answer = pipes.receive(max_fds=1)
            except BaseException:
                pipes.close()
                raise
            if answer["kind"] == "ready":
                if access.egress and answer["fds"]:
                    pipes.proxy = answer["fds"][0], access.egress
                if likely := NOTHING if access == NOTHING else access.spare:
                    keep = partial(self._keep_spare, limits, tier, likely)
                    _threads.call_later(_SPARE_DELAY, keep)
                found = {"landlock_abi": facts["landlock_abi"], "hard": answer["hard"]}
                found["tables"] = [*installed()]
                return pipes, {"backend": "native", "tier": tier, "python": _PYTHON, **found}
            pipes.close()
            if answer["kind"] == "failed":
                break
        raise TierUnavailable(tier, answer.get("cause", "its process was killed as it started"))

    def _request(self, limits: Limits, tier: str, access: Access = NOTHING) -> Pipes:
        if self.process.died_serving:
            self._restart()
        readable = self.facts()["readable"]
        spec = new_spec(limits, tier, self._next_core)
        grant(spec, access, readable)
        self._next_core += limits.cpus
        if tier == "landlock":  # sessions could read each other's files
            self.refuse_if_readable("temporary folder (TMPDIR)", os.path.dirname(spec["scratch"]))
        return self.process.spawn(spec)

    def _take_spare(self, key: object) -> Pipes | None:
        if self._spare is None or self._spare[0] != key:
            return None
        (_, pipes), self._spare = self._spare, None
        return pipes

    def _keep_spare(self, limits: Limits, tier: str, access: Access) -> None:
        with self._lock, contextlib.suppress(SandboxError, UsageError, OSError):
            key = None if self._closed else self._spare_key(limits, tier, access)
            if key and (self._spare is None or self._spare[0] != key):
                self._drop_spare()
                self._spare = key, self._request(limits, tier, access)

    def _spare_key(self, limits: Limits, tier: str, access: Access) -> object:
        """All that a sandbox was made from; None if it must be made when it is needed."""
        if access == NOTHING:
            return limits, tier
        if not self._preload or not access.folder or access.egress:
            return None
        from enactor.sandbox._native.folder_rules import host_umask, paths_to_protect

        if paths_to_protect(access, tier, self.facts()["readable"]):
            return None
        try:  # a folder can be replaced, or given away, while a spare holds it
            folders = [os.stat(path) for path in (access.folder, *access.packages)]
        except OSError:
            return None
        identities = [(each.st_dev, each.st_ino, each.st_uid, each.st_gid) for each in folders]
        return limits, tier, access, identities, host_umask()

    def _drop_spare(self) -> None:
        if self._spare:
            self._spare[1].close()
            self._spare = None


_servers: dict[tuple[str, ...], ForkServer] = {}
_servers_lock = threading.Lock()


def open_native(
    limits: Limits, preload: tuple[str, ...], tier: str | None = None, access: Access = NOTHING
) -> Sandbox:
    # Imported here, so that the server starts meanwhile.
    from enactor.sandbox._supervised.sandbox import SupervisedSandbox

    server = shared_server(preload)
    return SupervisedSandbox(lambda: server.launch(limits, tier, access), limits, access.copying)


def shared_server(preload: tuple[str, ...], booted: Booted | None = None) -> ForkServer:
    """`booted` is a process for it that was started ahead."""
    with _servers_lock:
        if preload not in _servers:
            _servers[preload] = ForkServer(preload, booted=booted)
        elif booted:  # another thread was first
            ForkProcess(booted).stop()
        return _servers[preload]


@atexit.register
def close_servers() -> None:
    with _servers_lock:
        while _servers:
            _servers.popitem()[1].close()


def _forget_servers() -> None:
    """A forked host starts its own, since the parent still uses these."""
    global _servers_lock
    _servers_lock = threading.Lock()
    _servers.clear()


os.register_at_fork(after_in_child=_forget_servers)

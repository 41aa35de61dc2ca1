"""The host's handle on a fork server: choosing a tier, replacing it, keeping a sandbox ready."""

import atexit
import contextlib
import os
import sys
import threading
from functools import partial
from typing import Any

from enactor import _threads
from enactor._errors import SandboxError, UsageError
from enactor.sandbox._access import NOTHING, Access
from enactor.sandbox._fork_process import BOOT, ForkProcess
from enactor.sandbox._limits import Limits
from enactor.sandbox._lines import Lines
from enactor.sandbox._native_errors import TierUnavailable
from enactor.sandbox._native_spec import grant, new_spec

_NO_EGRESS = (
    "`egress` needs the namespaced tier ({}): without a network namespace, the proxy's port would "
    "be open on every host. Allow user namespaces, or remove `egress`."
)
_PYTHON = ".".join(map(str, sys.version_info[:3]))
_SPARE_DELAY = 0.002  # lets the session that took the last spare get its first result undisturbed


class ForkServer:
    """Starts at once and in the background, so the host can do other work meanwhile."""

    def __init__(self, preload: tuple[str, ...], boot: str = BOOT) -> None:
        self._preload, self._boot = preload, boot
        self._lock = threading.RLock()
        self._spare: tuple[object, Lines] | None = None
        self._next_core = os.getpid()
        self._closed = False
        self.best_tier: str | None = None  # known once a sandbox has started
        self.why_not_namespaced: str | None = None
        self.process = ForkProcess(preload, boot)

    def launch(
        self, limits: Limits, tier: str | None, access: Access = NOTHING
    ) -> tuple[Lines, dict[str, Any]]:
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
        self.process = ForkProcess(self._preload, self._boot)

    def _stop(self) -> None:
        self._drop_spare()
        self.process.stop()

    def _launch(
        self, limits: Limits, tier: str, access: Access = NOTHING
    ) -> tuple[Lines, dict[str, Any]]:
        for _ in range(3):  # a spare, and then the server, may have been killed
            with self._lock:
                spare = self._take_spare(self._spare_key(limits, tier, access))
                lines = spare or self._request(limits, tier, access)
                facts = self.facts()
            try:
                answer = lines.receive(max_fds=1)
            except BaseException:
                lines.close()
                raise
            if answer["kind"] == "ready":
                if access.egress and answer["fds"]:
                    lines.proxy = answer["fds"][0], access.egress
                if likely := NOTHING if access == NOTHING else access.spare:
                    keep = partial(self._keep_spare, limits, tier, likely)
                    _threads.call_later(_SPARE_DELAY, keep)
                found = {"landlock_abi": facts["landlock_abi"], "hard": answer["hard"]}
                return lines, {"backend": "native", "tier": tier, "python": _PYTHON, **found}
            lines.close()
            if answer["kind"] == "failed":
                break
        raise TierUnavailable(tier, answer.get("cause", "its process was killed as it started"))

    def _request(self, limits: Limits, tier: str, access: Access = NOTHING) -> Lines:
        if self.process.died_serving:
            self._restart()
        readable = self.facts()["readable"]
        if access.egress and tier != "namespaced":
            raise SandboxError(_NO_EGRESS.format(self.why_not_namespaced or "it was not chosen"))
        spec = new_spec(limits, tier, self._next_core)
        grant(spec, access, readable)
        self._next_core += limits.cpus
        if tier == "landlock":  # sessions could read each other's files
            self.refuse_if_readable("temporary folder (TMPDIR)", os.path.dirname(spec["scratch"]))
        return self.process.spawn(spec)

    def _take_spare(self, key: object) -> Lines | None:
        if self._spare is None or self._spare[0] != key:
            return None
        (_, lines), self._spare = self._spare, None
        return lines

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
        from enactor.sandbox._folder_rules import host_umask, paths_to_protect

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


def shared_server(preload: tuple[str, ...]) -> ForkServer:
    with _servers_lock:
        if preload not in _servers:
            _servers[preload] = ForkServer(preload)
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

"""What a fork server is told of the sandbox that it is to make."""

import os
import tempfile
from collections.abc import Sequence

from enactor.guest.wire import control
from enactor.sandbox._access import Access
from enactor.sandbox._limits import Limits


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
        from enactor.sandbox._proxy.certificates import authority

        spec.update({"egress": list(access.egress), "authority": authority().pem})
    if access.folder:
        from enactor.sandbox._folder_rules import host_umask, paths_to_protect, those_copied

        spec["protected"] = paths_to_protect(access, tier, readable)
        spec["expose"] = list(access.expose)
        spec["umask"] = host_umask()
        if access.copy:  # only a mount can put it at the workspace's own path
            spec["workspace_source" if tier == "namespaced" else "workspace"] = access.copy
            spec["protected"] = those_copied(spec["protected"], access.folder, access.copy)

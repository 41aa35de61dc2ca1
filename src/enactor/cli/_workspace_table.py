"""The [workspace] table of enactor.toml, and the `Workspace` that it and the flag make."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from enactor._errors import UsageError
from enactor.workspace import Workspace


@dataclass(frozen=True)
class WorkspaceTable:
    path: Path | None = None
    read_only: bool = False
    packages: Sequence[str] = ()
    egress: Sequence[str] = ()
    expose: Sequence[str] = ()
    credentials: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False)

    def choose(self, flag: Path | None) -> Workspace | None:
        """The flag names another folder, and keeps the table's other settings."""
        if not (path := flag or self.path):
            return None
        return Workspace(
            os.fspath(path),
            read_only=self.read_only,
            packages=self.packages,
            egress=self.egress,
            expose=self.expose,
            credentials={
                host: {name: _expanded(host, value) for name, value in headers.items()}
                for host, headers in self.credentials.items()
            },
        )


def _expanded(host: str, value: str) -> str:
    from enactor.tools import Secrets, expand

    try:
        return expand(value, {}, Secrets())
    except UsageError as error:
        raise UsageError(f"The workspace's credentials for {host}: {error}") from None

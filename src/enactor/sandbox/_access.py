"""What a sandbox is given beyond the interpreter and its scratch folder."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Access:
    folder: str | None = None  # the working directory: a real path, the same inside and outside
    read_only: bool = False
    expose: tuple[str, ...] = ()  # globs for the files that are neither hidden nor protected
    copy: str | None = None  # a private folder that code is given in place of `folder`
    skills: str | None = None  # a folder that only the gate may change, even inside `folder`
    egress: tuple[str, ...] = ()  # the hosts that code may reach through the proxy
    packages: tuple[str, ...] = ()  # real paths of folders to import from, read-only
    # What the next session is likely to be given, if it is worth starting its sandbox ahead.
    spare: "Access | None" = field(default=None, compare=False)


NOTHING = Access()

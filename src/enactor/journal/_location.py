"""How a journal is named: by a file's path, `:memory:`, or a database's URL."""

import hashlib
import os
import re
from typing import Self
from urllib.parse import unquote

from enactor._errors import UsageError
from enactor._state_folder import state_folder

Location = str | os.PathLike[str] | None

IN_MEMORY = ":memory:"
_SECRETS = ("password", "sslpassword", "oauth_client_secret", "scram_client_key")
# Also what was meant as a database's address. As a file's name it would put a password on disk.
_NO_FILE = (
    r"(?i)://|(^|/)postgres(ql)?(\+\w+)?:|(^|\s)(password|dbname)\s*="
    r"|^(postgres(ql)?//)?[^/\\:]{2,}:[^/\\]+@"
)
_HOST = r"(?:\[[^\]@/]*\]|[^\[\]:@/?,]*)(?::\d*)?"
_URL = (
    r"(?i:postgres(?:ql)?(?:\+\w+)?)://(?:(?P<user>[^:@/?]*)(?::(?P<password>[^@/]*))?@)?"
    rf"(?P<place>{_HOST}(?:,{_HOST})*(?:/[^?@]*)?)(?:\?(?P<query>.*))?"
)


class DatabaseUrl(str):
    """As text it has no password, so it is safe to show and to store. `secrets` has that."""

    secrets: dict[str, str]

    def __reduce__(self) -> tuple[object, ...]:
        """A pickle may be stored, so it has the text alone."""
        return _parse, (str(self),)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _: object) -> Self:
        return self


def malformed_url() -> UsageError:
    """It is not quoted, since there is no telling which part of it is the password."""
    return UsageError(
        "The journal's URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE, or "
        "has an unknown parameter. In a password, write @ as %40, / as %2F, & as %26 and % as %25."
    )


def _parse(text: str) -> DatabaseUrl:
    if not (parts := re.fullmatch(_URL, text.strip())) or not text.strip().isprintable():
        raise malformed_url()
    secrets = {"password": unquote(parts["password"])} if parts["password"] else {}
    shown = []
    for pair in filter(None, (parts["query"] or "").split("&")):
        name, equals, value = pair.partition("=")
        if (name := unquote(name).lower()) in _SECRETS:
            secrets[name] = unquote(value)
        elif not equals or ("@" in pair and name != "user"):
            raise malformed_url()
        else:
            shown.append(pair.replace("@", "%40"))
    user = f"{parts['user']}@" if parts["user"] else ""
    url = DatabaseUrl(f"postgresql://{user}{parts['place']}{'?' * bool(shown)}{'&'.join(shown)}")
    # A wrong separator leaves the password in another part. A NUL would cut libpq's settings short.
    if re.search(r"(?i)password\s*=", unquote(url)) or "\0" in unquote(text):
        raise malformed_url()
    url.secrets = secrets
    return url


def concealed(location: Location) -> Location:
    """A URL as a `DatabaseUrl`, and anything else as it is. Call it where a journal is named."""
    if isinstance(location, DatabaseUrl) or not isinstance(location, str | bytes | os.PathLike):
        return location
    return _parse(text) if re.search(_NO_FILE, text := os.fsdecode(location)) else location


def without_passwords(text: str) -> str:
    """For a message that quotes what the user typed."""
    return re.sub(r"(?i)(postgres(?:ql)?(?:\+\w+)?://)\S+", r"\1...", text)


def default_path() -> str:
    """It is a `DatabaseUrl` if `ENACTOR_JOURNAL` names a database."""
    named = concealed(os.environ.get("ENACTOR_JOURNAL"))
    return os.fspath(named or os.path.join(state_folder(), "journal.db"))


def locate(location: Location) -> str:
    """`:memory:`, a `DatabaseUrl` or an absolute path, which no change of folder affects."""
    if not isinstance(location, str | os.PathLike | None) or "\0" in str(concealed(location)):
        raise UsageError(
            '`journal` must be the path of a file, a postgresql:// URL or ":memory:", not '
            f"{without_passwords(repr(location))}."
        )
    path = os.fspath(concealed(location) or default_path())
    if isinstance(path, DatabaseUrl):
        return path if path.secrets else _with_secrets_of_default(path)
    resolve = os.path.realpath if ".." in path else os.path.abspath  # `..` may follow a link
    return path if path == IN_MEMORY else resolve(os.path.expanduser(path))


def _with_secrets_of_default(url: DatabaseUrl) -> str:
    """So that a command that Enactor printed works as it stands."""
    try:
        return default if (default := default_path()) == url else url
    except UsageError:
        return url


def password_file(path: str) -> str:
    """The real path of the file in which libpq would look up a database's password, if any."""
    if not isinstance(path, DatabaseUrl):
        return ""
    named = re.search(r"[?&]passfile=([^&]+)", path)
    file = unquote(named[1]) if named else os.environ.get("PGPASSFILE")
    file = os.path.realpath(file or os.path.expanduser("~/.pgpass"))
    return file if os.path.isfile(file) else ""


def profiles_folder(location: Location) -> str | None:
    """Where models' profiles are kept: beside a file, and for a database on each host."""
    path = locate(location)
    if isinstance(path, DatabaseUrl):
        name = f"postgres-{hashlib.sha256(path.encode()).hexdigest()[:12]}"
        path = os.path.join(os.path.expanduser(state_folder()), name)
    return None if path == IN_MEMORY else f"{os.path.realpath(path)}-profiles"

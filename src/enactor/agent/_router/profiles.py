"""What evals measured of a model's code, kept in a folder beside the journal for the router."""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from enactor._errors import JournalError, UsageError
from enactor.journal import Location, profiles_folder
from enactor.models import ProviderModel, resolve_model, without_secrets

_VERSION = 1
_FEWEST_TRIALS = 3  # to measure anything, and by which code must be behind
_CLEARLY_BEHIND = 0.25  # of the trials
_NEARLY_NONE = 0.1


@dataclass(frozen=True)
class Profile:
    trials: int
    code_passed: int
    direct_passed: int | None  # of the same trials, if they were run in both modes

    @property
    def is_poor_at_code(self) -> bool:
        passes_nearly_none = self.code_passed <= self.trials * _NEARLY_NONE
        if self.direct_passed is None:
            return passes_nearly_none
        behind = self.direct_passed - self.code_passed
        is_far_behind = behind >= self.trials * _CLEARLY_BEHIND
        return behind >= _FEWEST_TRIALS and (is_far_behind or passes_nearly_none)

    def __str__(self) -> str:
        against = "" if self.direct_passed is None else f", against {self.direct_passed} in direct"
        return f"{self.code_passed} of {self.trials} passed{against}"


def save_profile(
    model: str, base_url: str | None, outcomes: Mapping[str, Mapping[str, bool]], journal: Location
) -> None:
    """`outcomes[mode][trial]` is whether it passed. An eval without code changes nothing."""
    name, address = _identity(model, base_url)
    path, profile = _path(name, address, journal), _measured(outcomes)
    if path is None or profile is None:
        return
    fields = {"version": _VERSION, "model": name, "address": address} | asdict(profile)
    try:
        _write_atomically(path, json.dumps(fields, indent=2) + "\n")
    except OSError as error:
        raise JournalError(
            f"Cannot save the model's profile {path}: {error.strerror}. Make its folder writable."
        ) from None


def load_profile(model: str, base_url: str | None, journal: Location) -> Profile | None:
    """Raises `JournalError` if there is one that cannot be used."""
    if (path := _path(*_identity(model, base_url), journal)) is None:
        return None
    try:
        fields = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, RecursionError):
        fields = None
    match fields:
        case {
            "version": version,
            "trials": int(trials),
            "code_passed": int(code),
            "direct_passed": int() | None as direct,
        } if version == _VERSION and trials and 0 <= code <= trials >= (direct or 0):
            return Profile(trials, code, direct)
    raise JournalError(
        f"The model's profile {path} is damaged or from a newer Enactor, so it is ignored. "
        "Delete it, or run `enactor eval` again."
    )


def _measured(outcomes: Mapping[str, Mapping[str, bool]]) -> Profile | None:
    code, direct = outcomes.get("code", {}), outcomes.get("direct", {})
    if len(both := code.keys() & direct.keys()) >= _FEWEST_TRIALS:
        return Profile(len(both), sum(code[key] for key in both), sum(direct[key] for key in both))
    return Profile(len(code), sum(code.values()), None) if len(code) >= _FEWEST_TRIALS else None


def _identity(model: str, base_url: str | None) -> tuple[str, str]:
    """The same whether the address was given or came from the environment."""
    with contextlib.suppress(UsageError):  # the name of a model object
        if isinstance(resolved := resolve_model(model, base_url, "unused"), ProviderModel):
            model, base_url = resolved.endpoint.spec, resolved.endpoint.base_url
    return model, without_secrets(base_url).rstrip("/") if base_url else ""


def _path(name: str, address: str, journal: Location) -> Path | None:
    if (folder := profiles_folder(journal)) is None:
        return None
    key = hashlib.sha256(json.dumps([name, address]).encode()).hexdigest()[:16]
    return Path(folder, f"{key}.json")


def _write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, suffix=".tmp")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)

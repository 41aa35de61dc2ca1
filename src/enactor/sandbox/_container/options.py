"""The choices that the container backend offers."""

import re
from dataclasses import dataclass

from enactor._errors import UsageError

# None begins with a dash, so none can be read as a flag.
_PROGRAM = re.compile(r"[\w/][\w./+@ -]*")
_FORMS = {
    "image": (re.compile(r"[A-Za-z0-9][\w.:/@-]*", re.ASCII), "a name, digest or id of an image"),
    "engine": (_PROGRAM, "'podman', 'docker' or the full path of either"),
    "runtime": (_PROGRAM, "the name of a runtime, such as 'runsc'"),
}


@dataclass(frozen=True, kw_only=True)
class Container:
    """A sandbox in a container. Pass it as `backend` to choose the image, engine or runtime.

    Attributes:
        image: A local image with Python 3.11 or later. Default: `ENACTOR_CONTAINER_IMAGE`, else
            Python's official slim image.
        engine: `podman`, `docker` or the full path of either. Default: `podman` if it is
            installed, else `docker`.
        runtime: An OCI runtime that the engine knows, such as gVisor's `runsc`. Default: the
            engine's.

    Example:
        ```python
        from enactor import Container

        gvisor = Container(engine="podman", runtime="runsc")  # for Session(backend=gvisor)
        ```
    """

    image: str | None = None
    engine: str | None = None
    runtime: str | None = None

    def __post_init__(self) -> None:
        for name, (form, expected) in _FORMS.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, str) and form.fullmatch(value)):
                raise UsageError(f"A container's {name} must be {expected}, not {value!r}.")

"""What every integration needs of its framework: that it is installed."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needing(package: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"{error}. This integration needs its framework: pip install {package}"
        raise ModuleNotFoundError(message, name=error.name) from None

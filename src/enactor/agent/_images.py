"""Images on their way to the model: from the user, from code and from tools. None is trusted."""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from enactor._errors import UsageError
from enactor.guest.wire import images as wire
from enactor.guest.wire.images import BadImage
from enactor.models import Image, UserMessage
from enactor.session import NO_OUTPUT, Result

if TYPE_CHECKING:
    import PIL.Image

ImageLike: TypeAlias = Union[str, os.PathLike[str], bytes, "PIL.Image.Image"]

_MAX_GIVEN = 20
_BYTES_PER_PIXEL = 4
_MEMORY_SHARE = 0.75


@dataclass(frozen=True)
class Opening:
    """A run's first message, the files that its code gets as `images`, and its variables."""

    message: UserMessage
    files: list[bytes]
    variables: dict[str, Any] = field(default_factory=dict)


def opening(task: str, given: Iterable[ImageLike], memory_mb: int | None) -> Opening:
    """`memory_mb` is the sandbox's, or None if no code can have the images."""
    if isinstance(given, str | bytes | os.PathLike) or not isinstance(given, Iterable):
        raise UsageError("`images` must be a list: write images=[...], even for one.")
    if len(given := list(given)) > _MAX_GIVEN:
        raise UsageError(f"A task can have {_MAX_GIVEN} images, not {len(given)}.")
    files, images, sizes, pixels = [], [], [], 0
    for place, each in enumerate(given):
        name = repr(os.fspath(each)) if isinstance(each, str | os.PathLike) else f"images[{place}]"
        try:
            files.append(_file_of(each))
            image, full = for_model(files[-1])
        except BadImage as error:
            raise UsageError(f"The image {name} {error}.") from None
        images.append(image)
        sizes.append(f"images[{place}] is {_size(image, full)}")
        pixels += full[0] * full[1]
    if not files or memory_mb is None:
        return Opening(UserMessage(task, images), [])
    if (needed := pixels * _BYTES_PER_PIXEL >> 20) > memory_mb * _MEMORY_SHARE:
        raise UsageError(
            f"The images take {needed:,} MB once opened, and the sandbox has {memory_mb:,} MB. "
            "Scale them down, or raise the limit memory_mb."
        )
    note = (
        f"[In code, `images` is a list of these as PIL images: {'; '.join(sizes)}. "
        "To look closer, crop, rotate or annotate one and call show(image).]"
    )
    return Opening(UserMessage(f"{task}\n\n{note}", images), files)


def for_model(file: bytes) -> tuple[Image, tuple[int, int]]:
    """With its size before it was scaled. Raises `BadImage`."""
    pixels = wire.decode(file)
    data, size = wire.fitted(pixels, file)
    return Image(data, wire.media_type(data) or "", *size), pixels.size


def attach(file: bytes, images: list[Image], full: tuple[int, int] | None = None) -> str:
    """Add it to a message's `images`. Returns what stands for it in the message's text."""
    try:
        image, size = for_model(file)
    except BadImage as error:
        return f"[Not shown: an image of {len(file):,} bytes, which {error}]"
    images.append(image)
    return f"[Image {len(images)}: {_size(image, full or size)}]"


def with_shown(result: Result, images: list[Image], text: str | None = None) -> str:
    """The result's text, with notes of its pictures. Those that it showed go to `images`."""
    text, pictures = text or str(result), result._pictures
    notes = [attach(p.data, images, (p.width, p.height)) for p in pictures if p.is_shown]
    if unseen := len(pictures) - len(notes):
        notes.append(f"[{unseen} open figure(s) kept for the user, and closed.]")
    return "\n".join(notes if notes and text == NO_OUTPUT else [text, *notes])


def _size(image: Image, full: tuple[int, int]) -> str:
    scaled = full != (image.width, image.height)
    return f"{full[0]}x{full[1]}" + (f", shown at {image.width}x{image.height}" if scaled else "")


def _file_of(given: object) -> bytes:
    if isinstance(given, str | os.PathLike):
        return wire.read(os.path.expanduser(given))
    if isinstance(given, bytes | bytearray | memoryview):
        return bytes(given)
    pillow = sys.modules.get("PIL.Image")
    if not (pillow and isinstance(given, pillow.Image)):
        raise BadImage(f"is a {type(given).__name__}: give a path, bytes or a PIL image")
    if given.width * given.height > wire.MAX_PIXELS:
        raise BadImage(f"has more than {wire.MAX_PIXELS // 10**6} million pixels: scale it down")
    try:
        return wire.lossless(given)
    except (OSError, ValueError, SystemError) as error:  # it is read only now
        raise BadImage(f"is corrupt, closed or empty ({error})") from None

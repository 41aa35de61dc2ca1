"""`show`, `images`, and the figures that an action leaves open."""

import functools
import io
import os
import sys
from collections.abc import Callable
from typing import Any

from ..wire import images
from ..wire.images import BadImage, Picture

_MAX_FIGURE_EDGE = 4000  # pixels
_TAKES = "a PIL image, a matplotlib figure or axes, a numpy array, a path or an image file's bytes"


class TooMany(ValueError):
    __module__ = "builtins"


class _Gallery:
    """The pictures of the action in progress."""

    def __init__(self) -> None:
        self.pictures: list[Picture] = []
        self.drawings: set[bytes] = set()  # of figures that are among them already

    def add(self, picture: Picture) -> None:
        most = images.MAX_SHOWN if picture.is_shown else images.MAX_FIGURES
        if sum(each.is_shown == picture.is_shown for each in self.pictures) >= most:
            what = "show {} images" if picture.is_shown else "keep {} figures"
            raise TooMany(f"one action can {what.format(most)}: combine them, or go on in the next")
        if sum(len(each.data) for each in (*self.pictures, picture)) > images.MAX_ACTION_BYTES:
            raise TooMany(f"one action's pictures can take {images.MAX_ACTION_BYTES >> 20} MB")
        self.pictures.append(picture)


class _Closed:
    """The figures that `plt.show` or an action's end closed, for a `savefig` that comes later.

    pyplot then makes a blank figure. Until it is drawn on, that stands for the closed one.
    """

    def __init__(self) -> None:
        self.current: Any = None
        self.named: dict[object, Any] = {}  # by number and by label

    def remember(self, pyplot: Any) -> None:
        if not (numbers := pyplot.get_fignums()):
            return
        for number in [*numbers, pyplot.gcf().number]:  # the current one last
            self.current = _meant(figure := pyplot.figure(number))
            self.named |= dict.fromkeys((number, figure.get_label() or number), self.current)

    def follow(self, pyplot: Any) -> None:
        stock_figure, stock_gcf, stock_save = pyplot.figure, pyplot.gcf, pyplot.Figure.savefig

        @functools.wraps(stock_figure)
        def figure(num: object = None, *args: Any, **options: Any) -> Any:
            known = pyplot.get_fignums()
            made = stock_figure(num, *args, **options)
            if made.number not in known:
                if isinstance(num, int | str) and not options.get("clear"):
                    _stand_in(made, self.named.pop(num, None))
                self.named.pop(made.number, None)
                self.current = None
            return made

        @functools.wraps(stock_gcf)
        def gcf() -> Any:
            closed = None if pyplot.get_fignums() else self.current
            _stand_in(made := stock_gcf(), closed)
            return made

        @functools.wraps(stock_save)
        def savefig(asked: Any, *args: Any, **options: Any) -> Any:
            meant = _meant(asked)
            if note := _surprise(asked, meant):
                print(f"savefig: {note}", file=sys.stderr)
            meant._was_saved = True
            return stock_save(meant, *args, **options)

        vars(savefig)["_stock"] = stock_save
        pyplot.figure, pyplot.gcf, pyplot.Figure.savefig = figure, gcf, savefig


_gallery = _Gallery()
closed_figures = _Closed()


def show(image: object) -> None:
    """Look at a PIL image, matplotlib figure, numpy array or image file in your next turn."""
    file = drawing = b""
    try:
        if (figure := _figure_of(image)) is not None:
            image = drawing = _drawn(_meant(figure))
        elif isinstance(image, str | os.PathLike):
            image = images.read(image)
        elif isinstance(image, dict) and "data" in image:  # a part of a tool's result
            image = image["data"]
        elif isinstance(image, io.BytesIO):
            image = image.getvalue()
        if isinstance(image, bytes | bytearray | memoryview):
            image = images.decode(file := bytes(image))
        pixels = _as_pillow(image)
        data, _ = images.fitted(pixels, file)
    except BadImage as error:
        name = repr(os.fspath(image)[:200]) if isinstance(image, str | os.PathLike) else "the image"
        raise ValueError(f"show: {name} {error}") from None
    _gallery.add(Picture(data, True, *pixels.size))
    _gallery.drawings.add(drawing)


def show_if_picture(value: object) -> None:
    """For an action's last expression, as in a notebook."""
    if _is_a(value, "PIL.Image", "Image") or _is_a(value, "matplotlib.figure", "Figure"):
        try:
            show(value)
        except TooMany as error:
            print(f"The image was not shown: {error}.", file=sys.stderr)


def show_open_figures(*_: object, **__: object) -> None:
    """`plt.show`. Figures beyond the limit stay open, and so are kept at the action's end."""
    pyplot = sys.modules["matplotlib.pyplot"]
    closed_figures.remember(pyplot)
    for figure in map(pyplot.figure, pyplot.get_fignums()):
        try:
            if not _is_blank(figure):
                show(figure)
        except TooMany as error:
            print(f"A figure was not shown: {error}.", file=sys.stderr)
            return
        pyplot.close(figure)


def keep_open_figures(warn: Callable[[str], None]) -> None:
    pyplot: Any = sys.modules.get("matplotlib.pyplot")
    if not (hasattr(pyplot, "get_fignums") and pyplot.get_fignums()):
        return
    try:
        closed_figures.remember(pyplot)
        for number in pyplot.get_fignums():
            figure = pyplot.figure(number)
            try:
                if not _is_blank(figure) and (data := _drawn(figure)) not in _gallery.drawings:
                    _gallery.add(Picture(data, False, 0, 0))
            except TooMany as error:
                warn(f"Figures from number {number} on were not kept: {error}.")
                break
            except Exception as error:
                warn(f"Figure {number} could not be drawn: {type(error).__name__}: {error}")
    finally:
        pyplot.close("all")


def take() -> list[Picture]:
    taken, _gallery.pictures = _gallery.pictures, []
    _gallery.drawings.clear()
    return taken


def open_given(assigned: dict[str, Any], namespace: dict[str, Any]) -> None:
    """Turn the files that the host assigned into `images`. The latest task's come last."""
    if given := [namespace.pop(name) for name in assigned if name.startswith(images.GIVEN)]:
        try:
            namespace["images"] = [images.decode(file) for file in given[-1]]
        except ImportError:
            namespace["images"] = given[-1]
            print("Pillow is not installed, so `images` holds the files' bytes.", file=sys.stderr)


def _is_a(value: object, module: str, name: str) -> bool:
    return module in sys.modules and issubclass(type(value), getattr(sys.modules[module], name, ()))


def _is_blank(figure: Any) -> bool:
    return len(figure.get_children()) <= 1  # its background


def _stand_in(blank: Any, closed: Any) -> None:
    if closed is not None and not _is_blank(closed):
        blank._stands_for, blank._follows_closed = closed, True
        blank.add_axobserver(_stand_alone)


def _stand_alone(figure: Any) -> None:
    vars(figure).pop("_stands_for", None)


def _meant(figure: Any) -> Any:
    return getattr(figure, "_stands_for", figure) if _is_blank(figure) else figure


def _surprise(asked: Any, meant: Any) -> str | None:
    """Why the file may not hold what the code expects."""
    if meant is not asked:
        is_repeat = hasattr(meant, "_was_saved")
        return "nothing new was drawn, so the last figure is saved again." if is_repeat else None
    if _is_blank(asked):
        return "nothing is drawn on the figure, so the image is blank."
    has_data = any(axes.has_data() or axes.texts or axes.tables for axes in asked.axes)
    if hasattr(asked, "_follows_closed") and not has_data:
        return (
            "the image has no data. plt.show() or the end of an action closed the chart, and a "
            "change then began a new figure. Draw the chart again, and save it."
        )
    return None


def _figure_of(value: Any) -> Any:
    if "matplotlib.figure" not in sys.modules:
        return None
    if (pyplot := sys.modules.get("matplotlib.pyplot")) and value is pyplot:
        return pyplot.gcf()
    if _is_a(value, "numpy", "ndarray") and value.dtype == object and value.size:
        value = value.flat[0]  # the axes of subplots
    figure = getattr(getattr(value, "figure", None), "figure", None)  # through a subfigure
    return figure if _is_a(figure, "matplotlib.figure", "Figure") else None


def _drawn(figure: Any) -> bytes:
    file, dpi = io.BytesIO(), min(figure.dpi, _MAX_FIGURE_EDGE / max(figure.get_size_inches()))
    save = type(figure).savefig  # to draw it for a look is not to save it
    getattr(save, "_stock", save)(figure, file, format="png", dpi=dpi, bbox_inches="tight")
    return file.getvalue()


def _as_pillow(value: Any) -> Any:
    from PIL import Image, ImageOps

    if isinstance(value, Image.Image):
        return ImageOps.exif_transpose(value) if value.getexif() else value
    if not _is_a(value, "numpy", "ndarray"):
        raise TypeError(f"show takes {_TAKES}, not a {type(value).__name__}")
    numpy = sys.modules["numpy"]
    if value.ndim == 3 and value.shape[2] == 1:
        value = value[..., 0]
    is_image = value.ndim == 2 or (value.ndim == 3 and value.shape[2] in (3, 4))
    if not (is_image and value.size and value.dtype.kind in "biuf"):
        raise BadImage(
            f"is an array of {value.dtype} with the shape {value.shape}: "
            "give numbers in the shape (height, width), or with 3 or 4 channels last"
        )
    if value.dtype != numpy.uint8:
        is_whole = value.dtype.kind in "iu"
        value = numpy.nan_to_num(value.astype(float), posinf=0, neginf=0)
        low, high = value.min(), value.max()
        if low >= 0 and high <= 1:
            low, high = 0, 1
        elif low >= 0 and high <= 255 and (value.ndim == 3 or (is_whole and low == high)):
            low, high = 0, 255
        value = ((value - low) * (255 / ((high - low) or 1))).round().astype(numpy.uint8)
    return Image.fromarray(value)

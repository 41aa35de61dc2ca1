"""A chart's text is drawn in installed fonts that have its characters.

matplotlib looks only in the fonts that code names, and complains of each glyph and each look-up.
Here an action gets one note.
"""

import functools
import logging
import re
import sys
import unicodedata
from collections.abc import Callable
from typing import Any

_LISTED = 8
# Their glyphs are placeholders, or are not the characters at whose codes they stand.
_FALSE_FONTS = ("Last Resort", "cm", "STIXNonUnicode")

_lacking: dict[str, None] = {}  # characters, in the action in progress
_absent: dict[str, None] = {}  # families
_were_replaced: set[str] = set()  # families that were named for a script, which another font has


def follow(text: Any) -> None:
    """`text` is the module `matplotlib.text`."""
    stock = text.Text._get_layout

    @functools.wraps(stock)
    def lay_out(self: Any, *args: Any, **options: Any) -> Any:
        if not self.get_text().isascii() and not self.get_usetex():
            _add_fonts(self)
        return stock(self, *args, **options)

    text.Text._get_layout = lay_out
    helpers: Any = sys.modules["matplotlib._text_helpers"]
    helpers.warn_on_missing_glyph = lambda code, *_: _lacking.setdefault(chr(code))
    for name in ("matplotlib.font_manager", "matplotlib.mathtext"):
        logging.getLogger(name).addFilter(_is_news)


def report(warn: Callable[[str], None]) -> None:
    lacking, absent = list(_lacking), [] if _were_replaced else list(_absent)
    for noted in (_lacking, _absent, _were_replaced):
        noted.clear()
    if lacking:
        listed = "".join(each if each.isprintable() else ascii(each) for each in lacking[:_LISTED])
        more = "..." if len(lacking) > _LISTED else ""
        warn(f"No installed font can draw {listed}{more}, so the chart shows boxes there.")
    elif absent:
        warn(f"Not installed, so the chart has another font: {', '.join(absent[:_LISTED])}.")


def _is_news(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    if glyph := re.search(r"does not have a glyph for .* \[U\+(\w+)\]", message):
        _lacking.setdefault(chr(int(glyph[1], 16)))
    elif family := re.match(
        r"findfont: (?:Font family \[?'(.*)'\]? not|.* were found: (.*))", message
    ):
        _absent.setdefault(family[1] or family[2])
    return not glyph and not (message.startswith("findfont:") and record.levelno >= logging.WARNING)


def _add_fonts(text: Any) -> None:
    """They depend on this text alone, so a replay draws the same."""
    manager = sys.modules["matplotlib.font_manager"]
    properties = text.get_fontproperties()
    if properties.get_file():
        return
    found = [
        manager.get_font(path) for path in manager.fontManager._find_fonts_by_props(properties)
    ]
    words, own = text.get_text(), [font.family_name for font in found]
    if is_formula := sys.modules["matplotlib.cbook"].is_math_text(words):
        # The words around a formula are all drawn in the first font.
        words, found = "".join(re.split(r"(?<!\\)\$", words)[::2]), found[:1]
    needed = {each for each in words if unicodedata.category(each) not in ("Cc", "Cf", "Cs")}
    missing = {each for each in needed if not any(f.get_char_index(ord(each)) for f in found)}
    sought = frozenset(needed if is_formula else missing)
    if missing and (added := _fonts_with(sought, len(manager.fontManager.ttflist))):
        _were_replaced.update(added)
        properties.set_family([*dict.fromkeys([*added, *own] if is_formula else [*own, *added])])


@functools.lru_cache(1024)
def _fonts_with(characters: frozenset[str], _installed: int) -> tuple[str, ...]:
    """Few families that have `characters` between them, the plainest first."""
    manager = sys.modules["matplotlib.font_manager"].fontManager
    has: dict[str, set[str]] = {}
    for entry in sorted(manager.ttflist, key=_plainness):
        if entry.name not in has and not entry.name.startswith(_FALSE_FONTS):
            has[entry.name] = _drawable(entry.fname, characters)
            if has[entry.name] == characters:
                break
    chosen, left = [], set(characters)
    while has[best := max(has, key=lambda name: len(has[name] & left))] & left:
        chosen.append(best)
        left -= has[best]
    return tuple(chosen)


def _plainness(entry: Any) -> tuple[object, ...]:
    is_styled = entry.style != "normal" or entry.weight not in (400, "normal", "regular")
    return is_styled, "Sans" not in entry.name, "Mono" in entry.name, entry.name, entry.fname


def _drawable(path: str, characters: frozenset[str]) -> set[str]:
    try:
        font = sys.modules["matplotlib.ft2font"].FT2Font(path)
    except (OSError, RuntimeError):  # a preloaded matplotlib lists files that code may not read
        return set()
    return {each for each in characters if font.get_char_index(ord(each))}

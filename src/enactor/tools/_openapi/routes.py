"""Whether a server might take a request's path for another operation's.

Servers differ: many decode `%2F` before they route, some read a backslash as a slash, and some
ignore case. Nor does a specification say which placeholders take slashes, so any of them may.
"""

import re
from functools import cached_property
from urllib.parse import unquote

from enactor.tools._openapi.operations import PLACEHOLDER, without_query


class Route:
    def __init__(self, method: str, prefix: str, template: str) -> None:
        """`prefix` is its server's path."""
        self.method, self.path = method, without_query(template)[0]
        self._whole = prefix + self.path
        self.specificity = len(PLACEHOLDER.sub("", self._whole))

    @cached_property
    def _segments(self) -> list[list[str]]:
        """Each as the texts around its placeholders."""
        segments = self._whole.rstrip("/").split("/")
        return [[*map(_plain, PLACEHOLDER.split(each)[::2])] for each in segments]

    def begins(self, sent: list[str]) -> bool:
        """Whether it matches the first of these segments, one for one."""
        return len(self._segments) <= len(sent) and all(map(_fits, sent, self._segments))

    def may_match(self, pieces: list[str], joined: set[int]) -> bool:
        """A placeholder may take several pieces of one segment, or at the end all that is left.

        `joined` has the place of each piece that is in one segment with the piece before it.
        """
        starts = ends = {0}
        for literals in self._segments:
            if not (starts := ends - {len(pieces)}):
                return False
            ends = {at + 1 for at in starts if _fits(pieces[at], literals)}
            is_open = False
            for at in range(min(starts), len(pieces)) if joined and len(literals) > 1 else ():
                is_open &= at in joined
                if is_open and pieces[at].endswith(literals[-1]):
                    ends.add(at + 1)
                is_open |= at in starts and pieces[at].startswith(literals[0])
        last = self._segments[-1]
        takes_rest = bool(joined) and len(last) > 1
        return len(pieces) in ends or (
            takes_rest
            and pieces[-1].endswith(last[-1])
            and any(pieces[at].startswith(last[0]) for at in starts if at + 1 < len(pieces))
        )


def rival(own: Route, path: str, routes: list[Route]) -> Route | None:
    """The operation that a server might run in place of `own`, when it is sent `path`."""
    sent = [*map(_plain, path.rstrip("/").split("/"))]
    pieces: list[str] = []
    joined: set[int] = set()
    for segment in sent:
        first = len(pieces)
        pieces += re.split(r"[/\\]", segment)
        joined.update(range(first + 1, len(pieces)))
    methods = (own.method, "GET") if own.method == "HEAD" else (own.method,)
    for other in routes:
        if other.method in methods and other.may_match(pieces, joined):
            # A broader route that fits the path as it was sent must be one that is tried later.
            is_broader = other.specificity <= own.specificity and other.begins(sent)
            if not is_broader:
                return other
    return None


def _plain(text: str) -> str:
    return unquote(text).casefold()


def _fits(segment: str, literals: list[str]) -> bool:
    """Whether it is these texts with something between them. A pattern could take too long."""
    if len(literals) == 1:
        return segment == literals[0]
    at = len(literals[0])
    for literal in literals[1:-1]:
        if (found := segment.find(literal, at + 1)) < 0:
            return False
        at = found + len(literal)
    return segment.startswith(literals[0]) and segment[at + 1 :].endswith(literals[-1])

"""What a shell command prints that tells only when it ran, or on which file system.

A replay runs later and in a copy of the folder, so these differ though no file and no variable do.
"""

import re

_DATE = r"(?:[A-Z][a-z]{2} [ \d]\d (?:\d\d:\d\d| \d{4})|\d{4}-\d\d-\d\d \d\d:\d\d[\d:.]*)"
_LISTED = re.compile(rf"([-dl][-rwxsStT]{{9}})\S? (.{{1,80}}?) {_DATE} ")  # a line of `ls -l`
_BLOCKS = re.compile(r"total [\d.]+[KMGT]?")
_TOOK = re.compile(
    r"(?<= in )\d+\.\d+ ?m?s\b|(?<=^real\t)[\dm.]+s$|(?<=^user\t)[\dm.]+s$|(?<=^sys\t)[\dm.]+s$"
)
_WALKS = re.compile(r"(?:^|[\s;&|('\"])(?:find\s|rg\s|grep\s+(?:-\S+\s+)*-[A-Za-z]*[rR])")


def without_incidentals(command: str, output: str) -> str:
    """Leaves out a listing's dates, owners and blocks, how long tests took, and a walk's order."""
    lines = [_TOOK.sub("", line) for line in output.split("\n")]
    if any(map(_LISTED.match, lines)):
        lines = [_listed(line) for line in lines if not _BLOCKS.fullmatch(line)]
    return "\n".join(["", *sorted(lines)] if _WALKS.search(command) else lines)


def _listed(line: str) -> str:
    if not (match := _LISTED.match(line)):
        return line
    mode, facts = match[1], match[2].split()
    return " ".join([mode, *(() if mode[0] == "d" else facts[-1:]), line[match.end() :]])

"""What HTTP lets a header be."""

import re

HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)  # and a cookie's
HEADER_LINE = re.compile(rf"{HEADER_NAME.pattern}:[\t -~]*", re.ASCII)

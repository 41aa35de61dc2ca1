"""Where Enactor keeps what a user has stored."""

import os
import sys


def state_folder() -> str:
    if sys.platform == "win32":
        folder = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        folder = "~/Library/Application Support"
    else:
        folder = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return os.path.join(folder, "enactor")

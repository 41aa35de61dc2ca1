"""The command line, for tests that run it in their own process."""

from enactor.cli._config import load_config
from enactor.cli._main import dispatch

__all__ = ["dispatch", "load_config"]

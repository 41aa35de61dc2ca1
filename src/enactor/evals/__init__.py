"""The harness behind `enactor eval`. A suite written in Python lists `Task`s."""

from enactor.evals._task import Task

__all__ = ["Task"]

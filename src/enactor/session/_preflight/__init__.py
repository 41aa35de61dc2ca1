"""Refuses an action that is certain to fail, before any of its calls has an effect.

The law: never refuse a program that would have run. Every doubt is settled by letting it run.
The source is only parsed; nothing here executes or compiles it.
"""

from ._check import Preflight, parse_quietly
from ._faults import Parameter, Signature

__all__ = ["Parameter", "Preflight", "Signature", "parse_quietly"]

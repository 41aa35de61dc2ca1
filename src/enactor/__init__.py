"""A runtime for the actions of LLM agents: typed tool calls and sandboxed Python, one gate.

The public interface is the names here, and in `models`, `evals` and `integrations`.

Each package lists what it offers in its `__init__.pyi`. A name is loaded on first use, so that a
program pays only for what it uses.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

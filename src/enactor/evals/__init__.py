"""The harness behind `enactor eval`. `evaluate` runs it on your own agent, with your `Task`s."""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

# The public names. The stub has more, for the rest of Enactor.
__all__ = ["Evaluation", "Task", "evaluate"]

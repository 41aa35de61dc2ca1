"""`ToolSearch`: when definitions are held back, and how they are ranked."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from enactor._errors import UsageError, missing_extra

Embed = Callable[[list[str]], Sequence[Sequence[float]] | Any]  # or a numpy array
_RUNTIME = ("onnxruntime", "tokenizers", "huggingface_hub")


@dataclass(frozen=True, kw_only=True)
class ToolSearch:
    """How a model finds its tools when there are too many to send.

    Args:
        budget_tokens: Definitions that together take more than this are not sent, and the model
            searches.
        embeddings: Also rank by meaning: a model on Hugging Face, a folder, or a function from a
            list of texts to their vectors.

    Example:
        ```python
        from enactor import Session, ToolSearch

        def refund(order: int) -> str:
            '''Pay an order's money back.'''
            return "refunded"

        with Session([refund], search=ToolSearch(budget_tokens=0)) as session:
            print(session.run("search_tools('money back')").value)
        ```
    """

    budget_tokens: int = 10_000
    embeddings: str | os.PathLike[str] | Embed | None = None

    def __post_init__(self) -> None:
        if type(self.budget_tokens) is not int or self.budget_tokens < 0:
            raise UsageError(
                f"budget_tokens must be a whole number, 0 or more, not {self.budget_tokens!r}."
            )
        model = self.embeddings
        if model == "" or not (isinstance(model, str | os.PathLike | None) or callable(model)):
            raise UsageError(
                "embeddings must be a model's name on Hugging Face, a folder, or a function from "
                f"a list of texts to their vectors, not {model!r}."
            )
        if isinstance(model, str | os.PathLike) and not all(map(find_spec, _RUNTIME)):
            raise missing_extra("Running an embedding model", "embeddings")

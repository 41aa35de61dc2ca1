"""How many tokens a model can be sent."""

import functools
import re

from enactor.models._errors import ContextOverflow
from enactor.models._provider_model import ProviderModel
from enactor.models._types import Model

_STATED = re.compile(
    r"> (\d+) maximum|maximum context length is (\d+)|tokens allowed \((\d+)\)"
    r"|context size \((\d+)|context length of only (\d+)"
)
_PRICE_LIST_NAMES = {"gemini": "google", "openai-chat": "openai", "openai-responses": "openai"}


def listed_window(model: Model) -> int | None:
    """From the price list. A local server has a window of its own, whatever its model's name."""
    if not isinstance(model, ProviderModel):
        return None
    if model.served_window or model.endpoint.api == "compatible":
        return model.served_window
    return _look_up(model.endpoint.provider, model.endpoint.model)


def stated_window(overflow: ContextOverflow) -> int | None:
    """Most providers name their limit when they refuse a request."""
    found = _STATED.search(str(overflow))
    return int(found[found.lastindex or 0]) if found else None


@functools.cache
def _look_up(provider: str, model: str) -> int | None:
    from genai_prices import Usage, calc_price

    try:
        price = calc_price(Usage(), model, provider_id=_PRICE_LIST_NAMES.get(provider, provider))
    except LookupError:
        return None
    return price.model.context_window

"""The built-in router. It asks no model.

Its signs never go away within a run, so a run moves at most to code, and then back for good.
"""

from enactor.agent._router.profiles import Profile
from enactor.agent._router.routes import Route
from enactor.agent._router.signs import Signs
from enactor.agent._router.task import need_for_code
from enactor.session import Toolbox


def choose(opening: Route, signs: Signs, profile: Profile | None, toolbox: Toolbox) -> Route:
    if profile and profile.is_poor_at_code:
        return _away_from_code(f"the model's profile shows it poor at code ({profile})", toolbox)
    if reason := signs.broken_code():
        return _away_from_code(reason, toolbox)
    if opening.mode == "code":
        return opening
    if reason := signs.swollen_results():
        return Route("hybrid" if signs.must_be_seen else "code", reason)
    if not signs.must_be_seen and (reason := signs.repeated_call(toolbox.tools)):
        return Route("code", reason)
    return opening


def continuing(earlier: Route, own: Route) -> Route:
    """A follow-up may need the earlier run's variables, and its prompt is in the cache."""
    if earlier.mode in ("direct", "text") or earlier.mode == own.mode:
        return own
    if earlier.mode == "code" and own.mode == "hybrid":
        return Route("code", "the run continues a conversation in code")
    return Route("hybrid", "the run continues a conversation that may have variables")


def _away_from_code(reason: str, toolbox: Toolbox) -> Route:
    if need := need_for_code(toolbox):
        return Route("hybrid", f"{reason}, but {need}")
    return Route("direct", reason, refuses_code=True)

"""`Options`: what the user chose. Python, flags, the config file and the journal all make one."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, get_args

from enactor import workspace as workspaces
from enactor._errors import UsageError
from enactor.gate import Approver, Budget, Policy
from enactor.journal import Location, concealed
from enactor.sandbox import Backend, Limits, module_names, resolve_backend
from enactor.tools import ToolSearch

if TYPE_CHECKING:
    from pydantic_ai.models import Model as LibraryModel

    from enactor.models import Model
    from enactor.session._builtins.skills import SkillsFolder
    from enactor.workspace import Workspace, WorkspaceLike

Mode = Literal["direct", "code", "hybrid", "auto"]
Style = Literal["direct", "code", "hybrid", "text"]  # how a model acts in one step
DEFAULT_MAX_STEPS = 20
_CLASSES = {"limits": Limits, "policy": Policy, "budget": Budget, "search": ToolSearch}


@dataclass(frozen=True, kw_only=True)
class Options:
    """Checked when it is made. `Agent` documents each field; `Settings` is its form as data.

    It is not a pydantic model itself, since importing pydantic would double a cold start.
    """

    limits: Limits = field(default_factory=Limits)
    policy: Policy = field(default_factory=Policy)
    budget: Budget = field(default_factory=Budget)
    approver: Approver | None = None
    backend: Backend = "auto"
    journal: Location = None
    preload: tuple[str, ...] = ()
    search: ToolSearch = field(default_factory=ToolSearch)
    skills: "SkillsFolder | None" = None
    workspace: "Workspace | None" = None
    deps: Any = field(default=None, repr=False)  # of a bare session, as is `metadata`
    metadata: Mapping[str, Any] | None = None
    launch: Mapping[str, Any] | None = None  # a command's files, for `enactor resume` to find
    plans: bool = True  # False where a pause is put to someone who can be shown only its calls
    helper_model: "str | Model | LibraryModel | None" = None
    base_url: str | None = None  # of the model; without one, of the helper
    api_key: str | None = field(default=None, repr=False)

    # Those that only an agent uses.
    model: "str | Model | LibraryModel | None" = None
    model_settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    mode: Mode = "auto"
    text_actions: bool = False
    instructions: str | None = None
    output_type: Any = None
    max_steps: int = DEFAULT_MAX_STEPS
    context_tokens: int | None = None
    router: Callable[..., Any] | None = None

    @classmethod
    def of(cls, **given: Any) -> Self:
        """From a caller's keywords, in which None asks for the default."""
        return cls(**{name: value for name, value in given.items() if value is not None})

    def __post_init__(self) -> None:
        object.__setattr__(self, "journal", concealed(self.journal))
        self._check_acting()
        metadata_as_json(self.metadata)
        for name, kind in _CLASSES.items():
            if not isinstance(given := getattr(self, name), kind):
                raise UsageError(f"`{name}` must be a {kind.__name__}, not {given!r}.")
        if self.approver is not None and not callable(self.approver):
            raise UsageError(f"`approver` must be a function of a Call, not {self.approver!r}.")
        if self.workspace is not None and self.backend == "ray":
            raise UsageError(
                "A workspace needs the native backend: a Ray node does not see the driver's "
                "folders. Use backend='native', or give the code a tool that returns the data."
            )
        object.__setattr__(self, "model_settings", _model_settings(self.model_settings))
        object.__setattr__(self, "preload", module_names(self.preload))
        object.__setattr__(self, "backend", resolve_backend(self.backend))
        if self.workspace is not None:
            object.__setattr__(self, "workspace", workspaces.as_workspace(self.workspace))

    @property
    def style(self) -> Style:
        """Before any router has chosen."""
        return "text" if self.text_actions else "hybrid" if self.mode == "auto" else self.mode

    @property
    def is_routed(self) -> bool:
        return self.mode == "auto" and not self.text_actions

    def stored(self, *, of_agent: bool) -> dict[str, Any]:
        """What `RunSpec` reads back. Functions cannot be stored, so only their presence is."""
        policy, backend = self.policy, self.backend
        stored = {
            "limits": {f.name: getattr(self.limits, f.name) for f in dataclasses.fields(Limits)},
            "policy": {"allow": policy.allow, "ask": policy.ask, "deny": policy.deny},
            "budget": vars(self.budget),
            "rules": len(policy.rules),
            "backend": backend if isinstance(backend, str) else "container",
            "container": None if isinstance(backend, str) else vars(backend),
            "preload": self.preload,
            "workspace": self.workspace and workspaces.remembered(self.workspace),
            "cli": self.launch,
        }
        if self.base_url:
            from enactor.models import without_secrets

            stored["base_url"] = without_secrets(self.base_url)
        if not of_agent:
            return stored
        from enactor.models import storable_settings

        return stored | {
            "model_settings": storable_settings(self.model_settings),
            "mode": self.mode,
            "style": self.style,
            "instructions": self.instructions,
            "max_steps": self.max_steps,
            "context_tokens": self.context_tokens,
            "typed_answer": self.output_type is not None,
            "router": self.router is not None,
        }

    def _check_acting(self) -> None:
        if self.mode not in (modes := get_args(Mode)):
            raise UsageError(f"There is no mode {self.mode!r}. Use one of: {', '.join(modes)}.")
        if self.text_actions and self.mode == "direct":
            raise UsageError(
                "Text actions are Python code, which mode 'direct' never runs. Drop one."
            )
        if self.router is not None and not callable(self.router):
            raise UsageError(f"`router` must be a function of a RouterView, not {self.router!r}.")
        if self.router is not None and not self.is_routed:
            raise UsageError("A router needs mode 'auto', without text actions. Drop one of them.")
        for name in ("max_steps", "context_tokens"):
            given = getattr(self, name)
            if given is not None and (type(given) is not int or given < 1):
                raise UsageError(f"{name} must be a positive whole number, not {given!r}.")
        _check_instructions(self.instructions)


@dataclass(frozen=True, kw_only=True)
class RunInputs:
    """What one run is given beside its task."""

    deps: Any = None
    metadata: Mapping[str, Any] | None = None
    instructions: str | None = None
    owner: str | None = None  # a digest of the REST key

    def __post_init__(self) -> None:
        metadata_as_json(self.metadata)
        _check_instructions(self.instructions)

    def stored(self) -> dict[str, Any]:
        """Of `deps`, only that it had some."""
        return {"had_deps": self.deps is not None, "run_instructions": self.instructions}


def metadata_as_json(metadata: Mapping[str, Any] | None) -> str:
    """It must come back from the journal just as it was given."""
    if metadata is None:
        return "{}"
    if not isinstance(metadata, Mapping):
        raise UsageError(f"`metadata` must be a dict, not a {type(metadata).__name__}.")
    for key, value in metadata.items():
        try:
            if json.loads(json.dumps({key: value}, allow_nan=False)) != {key: value}:
                raise ValueError("it has a tuple, or a key that is not text")
        except (TypeError, ValueError, RecursionError) as error:
            raise UsageError(
                f"`metadata` must be JSON, and that under {key!r} is not ({error}). Give an id, "
                "and put the object itself in `deps`."
            ) from None
    return json.dumps(dict(metadata))


def _check_instructions(instructions: object) -> None:
    if not isinstance(instructions, str | None):
        raise UsageError(f"instructions must be text, not {type(instructions).__name__}.")


def _model_settings(given: object) -> dict[str, Any]:
    """The model checks their names. None leaves a setting to the provider."""
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise UsageError('model_settings must be a dict by name, like {"max_tokens": 4096}.')
    return {name: value for name, value in given.items() if value is not None}


class SessionKeywords(TypedDict, total=False):
    """The keywords of `Session`, for the classes that pass them on."""

    limits: Limits | None
    policy: Policy | None
    budget: Budget | None
    approver: Approver | None
    backend: Backend
    journal: Location
    preload: Iterable[str]
    search: ToolSearch | None
    skills: "SkillsFolder | None"
    workspace: "WorkspaceLike | None"
    deps: Any
    metadata: Mapping[str, Any] | None
    helper_model: "str | Model | LibraryModel | None"
    base_url: str | None
    api_key: str | None

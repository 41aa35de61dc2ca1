"""A tool: a function, the contract of its arguments, and the options that the gate reads."""

import copy
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from types import MethodType
from typing import (
    Any,
    Concatenate,
    Generic,
    Literal,
    NamedTuple,
    ParamSpec,
    Self,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    cast,
    overload,
)

from enactor._errors import UsageError
from enactor._text import nearest
from enactor._threads import Slots
from enactor.tools._contract import Arguments, Contract, InvalidArguments, Schema, unknown_key
from enactor.tools._frameworks import adopted_one, wrapped_by
from enactor.tools._functions import as_offered, contract_of, name_of, takes_receiver

Caller: TypeAlias = Literal["direct", "code"]
Effect: TypeAlias = Literal["read", "write"]
_CALLERS: tuple[Caller, ...] = ("direct", "code")
_MOST_LAYERS = 100  # of wrappers, which may form a loop


class Options(TypedDict, total=False):
    """What `tool` and `Tool.from_schema` both take."""

    effect: Effect | None
    allowed_callers: Iterable[Caller]
    examples: Iterable[Mapping[str, Any]]
    timeout: float
    sensitive: Iterable[str]
    reveals: Iterable[str]
    untrusted: bool | Iterable[str]
    destinations: Iterable[str] | None
    concurrency: int | None


@dataclass(frozen=True)
class CheckedOptions:
    effect: Effect | None
    allowed_callers: tuple[Caller, ...]
    timeout: float
    sensitive: tuple[str, ...]
    reveals: tuple[str, ...]
    untrusted: bool | tuple[str, ...]
    destinations: tuple[str, ...] | None
    concurrency: int | None
    examples: tuple[Arguments, ...]


def check_options(options: Options, contract: Contract) -> CheckedOptions:
    _refuse_unknown(options)
    given = options.get("destinations")
    return CheckedOptions(
        effect=_effect(options.get("effect")),
        allowed_callers=_callers(options.get("allowed_callers", _CALLERS)),
        timeout=checked_timeout(options.get("timeout", 60)),
        sensitive=_names("sensitive", options.get("sensitive") or ()),
        reveals=_parameters("reveals", options.get("reveals") or (), contract),
        untrusted=_untrusted(options.get("untrusted") or False),
        destinations=None if given is None else _parameters("destinations", given, contract),
        concurrency=_concurrency(options.get("concurrency")),
        examples=_examples(options.get("examples") or (), contract),
    )


def check_alone(options: Options) -> None:
    """As far as they can be checked before their tool is known."""
    check_options(options, contract_of(_takes_anything, skip_receiver=False))


def _takes_anything(**arguments: Any) -> None: ...


def _refuse_unknown(options: Options) -> None:
    known = Options.__annotations__
    for option in options:
        if option not in known:
            hint = ", ".join(nearest(option, known) or known)
            raise UsageError(f"there is no option {option!r}. Try {hint}.")


def _effect(effect: Effect | None) -> Effect | None:
    if effect not in ("read", "write", None):
        raise UsageError(f'effect must be "read", "write" or None, not {effect!r}.')
    return effect


def _callers(callers: Iterable[Caller]) -> tuple[Caller, ...]:
    given = list(callers) if isinstance(callers, Iterable) and not isinstance(callers, str) else []
    if not given or any(caller not in _CALLERS for caller in given):
        raise UsageError(
            f'allowed_callers must be a list of "direct", "code" or both, not {callers!r}.'
        )
    return tuple(caller for caller in _CALLERS if caller in given)


def _names(option: str, names: Iterable[str]) -> tuple[str, ...]:
    is_list = isinstance(names, Iterable) and not isinstance(names, str)
    listed = tuple(names) if is_list else ()
    if not is_list or not all(isinstance(name, str) for name in listed):
        raise UsageError(f"{option} must be a list of names, not {names!r}.")
    return listed


def _parameters(option: str, given: Iterable[str], contract: Contract) -> tuple[str, ...]:
    for name in (names := _names(option, given)):
        if name not in contract.parameters and not contract.accepts_extra:
            raise UsageError(f"{option} names {name!r}: {unknown_key(name, contract.parameters)}.")
    return names


def _untrusted(given: bool | Iterable[str]) -> bool | tuple[str, ...]:
    if isinstance(given, str) or not isinstance(given, bool | Iterable):
        raise UsageError(f"untrusted must be True or a list of the result's fields, not {given!r}.")
    return given if isinstance(given, bool) else _names("untrusted", given)


def _concurrency(most: int | None) -> int | None:
    if most is not None and (type(most) is not int or most < 1):
        raise UsageError(f"concurrency must be a whole number, 1 or more, not {most!r}.")
    return most


def is_duration(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < math.inf


def checked_timeout(seconds: float) -> float:
    if not is_duration(seconds):
        raise UsageError(f"timeout must be a positive, finite number of seconds, not {seconds!r}.")
    return seconds


def _examples(examples: Iterable[Mapping[str, Any]], contract: Contract) -> tuple[Arguments, ...]:
    listed = list(examples) if isinstance(examples, Iterable) else [examples]
    if not all(isinstance(example, Mapping) for example in listed):
        raise UsageError("examples must be a list of dicts, each the arguments of one call.")
    if not listed:
        return ()
    from enactor.guest.wire.tables import as_rows
    from enactor.guest.wire.values import CannotCross, plain  # slow to import

    copies = []
    for number, example in enumerate(listed, 1):
        try:
            copies.append(as_rows(plain(example, "example")))
            contract.check(copies[-1])
        except (InvalidArguments, CannotCross) as error:
            raise UsageError(f"example {number} does not fit the schema: {error}") from None
    return tuple(copies)


_P = ParamSpec("_P")
_Rest = ParamSpec("_Rest")
_R = TypeVar("_R")


class Provenance(NamedTuple):
    """What follows from where a tool comes from. Users do not set it."""

    server: str | None = None
    original_name: str | None = None  # if it has been given its server's name in front
    is_delegated: bool = False  # a client runs it elsewhere, and hands the result in
    # Of another framework's tool: whether that wants a call approved, whatever our policy allows;
    needs_approval: Callable[[Arguments], bool] | None = None
    needs_run: str | None = None  # and why it works only in that framework's own agent
    # Of Enactor's own tools: the only arguments in which sealed tokens open;
    opens: tuple[str, ...] = ()
    exposes: bool = False  # whether code needs the result as it is, so that it cannot be sealed;
    delegates: bool = False  # whether it starts a child run;
    slots: Slots | None = None  # those that it shares with others of its kind;
    rest: str | None = None  # and the parameter that takes all further positional arguments


_OWN = Provenance()


class Tool:
    """Something that a model may call. Make one with `tool` or `Tool.from_schema`.

    It cannot be changed. `tool(existing, ...)` makes one with another name or other options.

    Example:
        ```python
        from enactor import Tool, tool

        @tool(effect="read")
        def double(n: int) -> int:
            '''Twice a number.'''
            return 2 * n

        assert isinstance(double, Tool)
        print(double.name, double.input_schema["required"])  # double ['n']
        ```
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        contract: Contract,
        options: Options,
        provenance: Provenance = _OWN,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise UsageError(f"A tool's name must be a string that is not blank, not {name!r}.")
        self._name = name
        self._function = function
        self._contract = contract
        self._provenance = provenance
        try:
            self._options = check_options(options, contract)
        except UsageError as error:
            raise UsageError(f"Tool {name!r}: {error}") from None
        most = self._options.concurrency
        self._slots = provenance.slots or (Slots(most) if most else None)

    @staticmethod
    def from_schema(
        name: str,
        description: str,
        input_schema: Mapping[str, Any],
        handler: Callable[[Arguments], Any],
        *,
        output_schema: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> "Tool":
        """Make a tool from JSON Schema.

        Args:
            name: What the model calls it.
            description: What the model is told that it does.
            input_schema: The schema of the arguments, an object. Each call is checked against it.
            handler: Runs a call, sync or async. It takes the arguments as one dict.
            output_schema: The schema of the result, for the stub. Results are not checked.
            **options: Those of `tool`, such as `effect` and `timeout`.

        Example:
            ```python
            from enactor import Session, Tool

            schema = {"type": "object", "properties": {"city": {"type": "string"}}}
            weather = Tool.from_schema(
                "weather", "Today's weather.", schema, lambda call: f"Rain in {call['city']}"
            )
            with Session([weather]) as session:
                print(session.run("weather(city='Oslo')").value)  # Rain in Oslo
            ```
        """
        return schema_tool(name, description, input_schema, handler, output_schema, options)

    @property
    def name(self) -> str:
        """The name as it was given. Code and providers may see an alias."""
        return self._name

    @property
    def description(self) -> str:
        """What the model is told that the tool does."""
        return self._contract.description

    @property
    def input_schema(self) -> Schema:
        """The JSON Schema of the arguments."""
        return self._contract.input_schema

    @property
    def output_schema(self) -> Schema | None:
        """The JSON Schema of the result, if that is known."""
        return self._contract.output_schema

    @property
    def effect(self) -> Effect | None:
        """Whether a call only reads, or writes; None if undeclared."""
        return self._options.effect

    @property
    def allowed_callers(self) -> tuple[Caller, ...]:
        """The routes by which the tool may be called."""
        return self._options.allowed_callers

    @property
    def examples(self) -> tuple[Arguments, ...]:
        """The arguments of sample calls, each known to be valid."""
        return self._options.examples

    @property
    def timeout(self) -> float:
        """The seconds that one call may take."""
        return self._options.timeout

    @property
    def sensitive(self) -> tuple[str, ...]:
        """The fields of the result that become tokens."""
        return self._options.sensitive

    @property
    def reveals(self) -> tuple[str, ...]:
        """The arguments in which tokens become their real values."""
        return self._options.reveals

    @property
    def untrusted(self) -> bool | tuple[str, ...]:
        """Whether others wrote the result; or the fields of it that they wrote."""
        return self._options.untrusted

    @property
    def destinations(self) -> tuple[str, ...] | None:
        """The arguments that say where data or money goes; None if undeclared."""
        return self._options.destinations

    @property
    def concurrency(self) -> int | None:
        """The most calls of it that run at once in this process; None if there is no limit."""
        return self._options.concurrency

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function itself, with no validation and no gate."""
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Tool {self._name!r}>"


class FunctionTool(Tool, Generic[_P, _R]):
    """A tool that stands in for its function: to callers, to type checkers and in a class."""

    def __init__(
        self,
        function: Callable[_P, _R],
        name: str | None,
        options: Options,
        provenance: Provenance = _OWN,
    ) -> None:
        self._binds = takes_receiver(function)
        self._binds_class = isinstance(function, classmethod)
        if isinstance(function, classmethod | staticmethod):
            function = function.__func__
        if not callable(function):
            raise UsageError(
                f"A tool must be a function or a Tool, not {type(function).__name__}. "
                "To name a tool, write @tool(name=...)."
            )
        name = name_of(function) if name is None else name
        try:
            contract = contract_of(function, skip_receiver=self._binds)
        except UsageError as error:
            raise UsageError(f"Tool {name!r}: {error}") from None
        super().__init__(name, function, contract, options, provenance)
        functools.update_wrapper(self, function, updated=())
        # Some frameworks, such as DSPy, read a callable object's name and parameters from these.
        vars(self).update(__name__=name, __call__=as_offered(function, contract.contexts))
        self._contexts = contract.contexts

    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        result: _R = self._function(*args, **kwargs)
        return result

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "FunctionTool[Concatenate[Any, _Rest], _R]",
        instance: object,
        owner: type | None = None,
    ) -> "FunctionTool[_Rest, _R]": ...
    def __get__(self, instance: object, owner: type | None = None) -> "FunctionTool[..., _R]":
        receiver = owner if self._binds_class else instance
        if not self._binds or receiver is None:
            return self
        method = MethodType(self._function, receiver)
        bound = object.__new__(type(self))
        vars(bound).update(vars(self), _function=method, __wrapped__=method, _binds=False)
        vars(bound)["__call__"] = as_offered(method, self._contexts)
        return bound


@overload
def tool(
    function: Callable[_P, _R], /, *, name: str | None = None, **options: Unpack[Options]
) -> FunctionTool[_P, _R]: ...
@overload
def tool(
    *, name: str | None = None, **options: Unpack[Options]
) -> Callable[[Callable[_P, _R]], FunctionTool[_P, _R]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    **options: Unpack[Options],
) -> Any:
    """Make a function a tool. Its annotations and docstring give the schemas.

    Args:
        function: A function, a method, a tool, or another framework's tool. Left out, this
            returns a decorator.
        name: What the model calls it. By default, the function's name.
        effect: "read" or "write". A write needs approval unless the policy allows it. Only a read
            may be run a second time without a person's say. By default it is undeclared.
        allowed_callers: Which of "direct" and "code" may call it. By default, both.
        examples: The arguments of sample calls. They are validated, and shown to the model.
        timeout: The seconds that one call may take. By default, 60.
        sensitive: Fields of the result, at any depth, that code and the model see only as tokens.
        reveals: Arguments in which the tool gets the real values of such tokens.
        untrusted: True, or fields of the result at any depth, if other people wrote that. Code and
            the model get a sealed token in its place, so the text cannot steer them.
        destinations: The arguments that say where data or money goes. A call asks if one may have
            come from untrusted text. By default, all arguments of a tool that is not a read.
        concurrency: The most calls of it that run at once in this process. Others wait their turn.
            A read that has this option also runs ahead of a loop. By default there is no limit.

    Example:
        ```python
        from enactor import Session, tool

        @tool(effect="read", timeout=5)
        def price(item: str) -> float:
            '''The price of an item, in euros.'''
            return {"tea": 2.5, "cake": 4.0}[item]

        with Session([price]) as session:
            print(session.run("price('tea') + price('cake')").value)  # 6.5
        ```
    """
    if function is None:
        return functools.partial(tool, name=name, **options)
    function = adopted_one(function) or function
    inner = tool_within(function)
    if inner is None:
        return FunctionTool(function, name, options)
    name = inner.name if name is None else name
    if inner is not function:
        return inheriting(FunctionTool(function, name, options), inner, options)
    options = cast(Options, vars(inner._options)) | options
    slots = inner._slots if options["concurrency"] == inner.concurrency else None
    provenance = Provenance(needs_approval=inner._provenance.needs_approval, slots=slots)
    if isinstance(inner, FunctionTool):
        return FunctionTool(inner._function, name, options, provenance)
    return Tool(name, inner._function, inner._contract, options, provenance)


def schema_tool(
    name: str,
    description: str,
    input_schema: Mapping[str, Any],
    handler: Callable[[Arguments], Any],
    output_schema: Mapping[str, Any] | None,
    options: Options,
    provenance: Provenance = _OWN,
    contract_type: Callable[[str, object, object], Contract] | None = None,
) -> Tool:
    """`Tool.from_schema`, for the tools of servers, clients and other frameworks too."""
    from enactor.tools._json_schema import SchemaContract

    if not callable(handler):
        raise UsageError(f"Tool {name!r}: its handler must be a function of one dict.")
    try:
        contract = (contract_type or SchemaContract)(description, input_schema, output_schema)
    except UsageError as error:
        raise UsageError(f"Tool {name!r}: {error}") from None
    return Tool(name, handler, contract, options, provenance)


def always(_: Arguments) -> bool:
    """The `needs_approval` of a tool whose every call does."""
    return True


def provenance_of(tool: Tool) -> Provenance:
    return tool._provenance


def renamed(tool: Tool, name: str) -> Tool:
    """A copy under another name, which rules still match by its first."""
    other = copy.copy(tool)
    other._name, other._provenance = name, tool._provenance._replace(original_name=tool.name)
    return other


def with_options(tool: Tool, options: Options, slots: dict[object, Slots] | None = None) -> Tool:
    """A copy with these in place of its own, and the same provenance.

    `slots` is where the copies of one tool, for any session or list, find those that they share.
    """
    other = copy.copy(tool)
    other._options = check_options(cast(Options, vars(tool._options)) | options, tool._contract)
    if (most := other.concurrency) != tool.concurrency:
        key = tool._provenance.server, tool._provenance.original_name or tool.name, most
        known = {} if slots is None else slots
        other._slots = known.setdefault(key, Slots(most)) if most else None
    return other


def as_tool(candidate: object) -> Tool:
    """`candidate` if it is a tool, else a tool with default options that calls it."""
    candidate = adopted_one(candidate) or candidate
    if isinstance(candidate, MethodType) and isinstance(candidate.__func__, FunctionTool):
        candidate = candidate.__func__.__get__(candidate.__self__)
    if not callable(candidate):
        raise UsageError(f"A tool must be a function or a Tool, not {type(candidate).__name__}.")
    made = candidate if isinstance(candidate, Tool) else tool(candidate)
    if isinstance(made, FunctionTool) and made._binds:
        raise UsageError(
            f"Tool {made.name!r} is a method. Take it from an instance, not from the class."
        )
    return made


def is_async(candidate: Tool) -> bool:
    """Whether the tool's function is a coroutine function, under any partials."""
    function = candidate._function
    while isinstance(function, functools.partial | Tool):
        function = function._function if isinstance(function, Tool) else function.func
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def holds_tool(function: object) -> bool:
    """Whether `function` is a tool of ours, or wraps one and so has its options."""
    return tool_within(function) is not None


def tool_within(function: object) -> Tool | None:
    """The tool that `function` is, or the nearest one under its layers of wrappers."""
    layers = [function]
    for layer in itertools.islice(layers, _MOST_LAYERS):
        if isinstance(layer, Tool):
            return layer
        layers += wrapped_by(layer)
    return None


def inheriting(made: Tool, wrapper: object, given: Container[str] = ()) -> Tool:
    """`made`, which calls `wrapper`, with the options of any tool in that, except those `given`.

    Whatever wraps a tool keeps its options: to lose `effect` would be to skip approval.
    """
    if (inner := tool_within(wrapper)) is None:
        return made
    kept = vars(inner._options) | _for_arguments(inner, made._contract)
    heir = with_options(made, cast(Options, {k: v for k, v in kept.items() if k not in given}))
    if inner.concurrency and "concurrency" not in given:
        heir._slots = inner._slots  # an integration adopts a tool anew for each run
    if inner._provenance.needs_approval:  # a wrapper's arguments are not those that its rule knows
        heir._provenance = made._provenance._replace(needs_approval=always)
    return heir


def _for_arguments(inner: Tool, outer: Contract) -> Options:
    """The options that name arguments, for a wrapper that may fix some or take others."""

    def offered(names: Iterable[str]) -> list[str]:
        return [name for name in names if name in outer.parameters or outer.accepts_extra]

    options = Options(
        reveals=offered(inner.reveals),
        examples=[each for each in inner.examples if _fits(each, outer)],
    )
    if inner.destinations and not outer.parameters.keys() >= {*inner.destinations}:
        # Any argument that only the wrapper has may stand for the one that is missing.
        others = [name for name in outer.parameters if name not in inner._contract.parameters]
        options["destinations"] = [*offered(inner.destinations), *others]
    return options


def _fits(example: Arguments, contract: Contract) -> bool:
    try:
        contract.check(example)
    except InvalidArguments:
        return False
    return True

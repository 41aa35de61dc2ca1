"""The contract of a Python function, read from its signature and its docstring.

Simple annotations cannot be wrong and need no coercion, so pydantic is imported for them only
when a schema is asked for or a call does not match exactly.
"""

import functools
import inspect
import re
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from inspect import Parameter
from types import FrameType, FunctionType, MethodType, NoneType, SimpleNamespace, UnionType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from enactor._errors import UsageError
from enactor.tools._context import CONTEXT_TO_COME, injected_by, is_context
from enactor.tools._contract import Arguments, InvalidArguments, Schema, check_keys
from enactor.tools._schemas import edited, without_marks

if TYPE_CHECKING:
    from enactor.tools._annotated import AnnotatedArguments


_HEADING = r"(?:Args|Arguments|Params|Parameters)"
# The parser drops sections that it does not know, so it is given only those about parameters.
_PARAMETER_SECTIONS = (
    rf"(?m)^(?P<margin> *){_HEADING}: *\n(?:\n*(?P=margin) +\S.*\n)+"
    rf"|^{_HEADING} *\n-{{3,}} *\n(?:(?!\w.*\n-{{3,}} *\n).*\n)*"
    r"|^:(?:param|type) .*\n(?: +\S.*\n)*"
)


class Docstring(NamedTuple):
    description: str
    parameters: dict[str, str]


def parse_docstring(text: str) -> Docstring:
    """Move what is said of each parameter out of the description, and keep the rest in it."""
    text += "\n"
    sections = "".join(match[0] for match in re.finditer(_PARAMETER_SECTIONS, text))
    if parameters := _parameters(sections) if sections else {}:
        text = re.sub(r"\n{3,}", "\n\n", re.sub(_PARAMETER_SECTIONS, "", text))
    return Docstring(text.strip(), parameters)


def _parameters(sections: str) -> dict[str, str]:
    import docstring_parser

    try:
        parsed = docstring_parser.parse(f"\n{sections}")
    except docstring_parser.ParseError:
        return {}
    return {
        name.strip().lstrip("\\*"): " ".join(parameter.description.split())
        for parameter in parsed.params
        if parameter.description
        for name in parameter.arg_name.split(",")
    }


Test: TypeAlias = Callable[[Any], bool]

SCALARS = frozenset({str, int, float, bool, bytes, NoneType})


def exact_test(parameter: Parameter) -> Test | None:
    """A test that passes only what validation would leave unchanged; None if there is none."""
    if type(parameter.default).__module__.startswith("pydantic"):
        return None  # `Field(...)` as a default carries constraints
    return _test(parameter.annotation)


def _test(hint: Any) -> Test | None:
    if hint is Any or hint is object:
        return lambda value: True
    if type(hint) is type and (hint in SCALARS or hint in (list, dict)):
        return lambda value: type(value) is hint
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal and SCALARS.issuperset(map(type, arguments)):
        choices = {(type(choice), choice) for choice in arguments}
        return lambda value: type(value) in SCALARS and (type(value), value) in choices
    if origin not in (typing.Union, UnionType, list, dict):
        return None
    tests = [test for argument in arguments if (test := _test(argument))]
    return _combine(origin, tests) if len(tests) == len(arguments) else None


def _combine(origin: Any, tests: list[Test]) -> Test | None:
    match tests:
        case [item] if origin is list:
            return lambda value: type(value) is list and all(map(item, value))
        case [key, item] if origin is dict:
            return lambda value: (
                type(value) is dict and all(map(key, value)) and all(map(item, value.values()))
            )
        case _ if origin not in (list, dict):
            return lambda value: any(test(value) for test in tests)
    return None


_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)

_function_contracts: "WeakKeyDictionary[object, FunctionContract]" = WeakKeyDictionary()
_method_contracts: "WeakKeyDictionary[object, FunctionContract]" = WeakKeyDictionary()


class FunctionContract:
    """A `Contract` from annotations and a docstring."""

    def __init__(self, function: Callable[..., Any], skip_receiver: bool) -> None:
        source = _source(function)
        signature = _signature(function, source)
        declared = _offered(function, list(signature.parameters.values())[skip_receiver:])
        hinted = [_with_hint(parameter, source) for parameter in declared]
        self.contexts = [each.name for each in hinted if is_context(each.annotation)]
        self._hidden = _injected_defaults(hinted) | dict.fromkeys(self.contexts, CONTEXT_TO_COME)
        self._declared = [each for each in hinted if each.name not in self._hidden]
        self._positional = _positional_only(hinted)
        self._doc = _doc(function, source)
        self._returns = _return_hint(signature.return_annotation, source)
        self._exact = {
            parameter.name: test
            for parameter in self._declared
            if parameter.kind is not Parameter.VAR_KEYWORD and (test := exact_test(parameter))
        }
        self.accepts_extra = any(each.kind is Parameter.VAR_KEYWORD for each in self._declared)
        self.parameters: Mapping[str, bool]
        if len(self._exact) == len(self._declared):
            self.parameters = {
                each.name: each.default is each.empty and each.kind is not each.VAR_POSITIONAL
                for each in self._declared
            }
        else:
            self._exact = {}
            self.parameters = self._annotated.parameters  # reports a bad annotation now
        self._required = {name for name, required in self.parameters.items() if required}

    @property
    def description(self) -> str:
        return self._docstring.description

    @cached_property
    def input_schema(self) -> Schema:
        return without_marks(self.code_schemas[0])

    @cached_property
    def output_schema(self) -> Schema | None:
        from enactor.tools._hints import bytes_as_shown

        schema = self.code_schemas[1]
        return without_marks(edited(schema, bytes_as_shown)) if schema else None

    @cached_property
    def code_schemas(self) -> tuple[Schema, Schema | None]:
        from enactor.tools._annotated import result_schema

        arguments = self._annotated.described(self._docstring.parameters)
        return arguments, result_schema(self._returns())

    def check(self, arguments: Arguments) -> tuple[Arguments, Sequence[Any], Arguments]:
        if self._is_exact(arguments):
            canonical, keywords = _copy(arguments), _copy(arguments)
        else:
            check_keys(self, arguments)
            canonical, keywords = self._annotated.check(_copy(arguments))
        for name, value in self._hidden.items():
            canonical.pop(name, None)  # where any keyword is accepted, a model could give one
            keywords[name] = value
        return canonical, self._take_positional(keywords) if self._positional else (), keywords

    @cached_property
    def _annotated(self) -> "AnnotatedArguments":
        from enactor.tools._annotated import AnnotatedArguments

        return AnnotatedArguments(self._declared)

    @cached_property
    def _docstring(self) -> Docstring:
        return parse_docstring(self._doc)

    def _is_exact(self, arguments: Arguments) -> bool:
        for key, value in arguments.items():
            test = self._exact.get(key)
            if test is None or not test(value):
                return False
        return len(self._exact) == len(self._declared) and arguments.keys() >= self._required

    def _take_positional(self, keywords: Arguments) -> list[Any]:
        values: list[Any] = []
        for parameter in self._positional:
            if parameter.kind is Parameter.VAR_POSITIONAL:
                values += keywords.pop(parameter.name, ())
            else:
                values.append(keywords.pop(parameter.name, parameter.default))
        return values


def contract_of(function: Callable[..., Any], *, skip_receiver: bool) -> FunctionContract:
    """The contract of any callable, read once for each function or method."""
    if isinstance(function, MethodType) and takes_receiver(function.__func__):
        function, skip_receiver = function.__func__, True
    if not isinstance(function, FunctionType):
        return FunctionContract(function, skip_receiver)
    cache = _method_contracts if skip_receiver else _function_contracts
    if function not in cache:
        cache[function] = FunctionContract(function, skip_receiver)
    return cache[function]


def as_offered(function: Any, contexts: Sequence[str]) -> Any:
    """`function` as a routine whose signature has no parameter for a `ToolContext`."""
    if not contexts:
        return function if inspect.isroutine(function) else function.__call__

    @functools.wraps(_source(function), updated=())
    def offered(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    signature = inspect.signature(function)
    shown = [each for each in signature.parameters.values() if each.name not in contexts]
    offered.__signature__ = signature.replace(parameters=shown)  # type: ignore[attr-defined]
    return offered


def name_of(function: Callable[..., Any]) -> str:
    """The name of a tool that was given none."""
    while isinstance(function, functools.partial) and not hasattr(function, "__name__"):
        function = function.func
    return getattr(function, "__name__", type(function).__name__).strip("<>")


def takes_receiver(function: Any) -> bool:
    """Whether `function` was written in a class body, with `self` or `cls` still to be bound."""
    if isinstance(function, classmethod):
        return True
    if not isinstance(function, FunctionType):
        return False
    scope = function.__qualname__.rpartition(".")[0]
    if not scope or scope.endswith("<locals>"):
        return False
    inner = inspect.unwrap(function, stop=inspect.ismethod)
    if (code := getattr(inner, "__code__", None)) is None or inspect.ismethod(inner):
        return False
    return code.co_argcount > 0 and code.co_varnames[0] in ("self", "cls")


def _copy(arguments: Arguments) -> Arguments:
    if SCALARS.issuperset(map(type, arguments.values())):
        return dict(arguments)
    from enactor.guest.wire.values import CannotCross, plain  # defining a tool does without it

    try:
        return {key: plain(value, key) for key, value in arguments.items()}
    except CannotCross as error:
        raise InvalidArguments.at([((), str(error))]) from None


def _source(function: Any) -> Any:
    """The function whose text holds the annotations and the docstring."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _source(function.func)
    if inspect.isroutine(function) or inspect.isclass(function):
        return function
    return inspect.unwrap(type(function).__call__)


def _doc(function: Any, source: Any) -> str:
    if isinstance(function, functools.partial):
        return _doc(function.func, source)
    if inspect.isroutine(function):
        return inspect.getdoc(function) or ""
    return inspect.cleandoc(source.__doc__ or function.__doc__ or "")  # `__call__`, else its class


def _signature(function: Callable[..., Any], source: Any) -> inspect.Signature:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError("it is a generator, and a call has one result. Return a list.")
    try:
        return inspect.signature(function)
    except (TypeError, ValueError, NameError) as error:
        raise UsageError(
            f"the signature of {name_of(source)} cannot be read ({error}). Wrap it in a function."
        ) from None


def _offered(function: Any, parameters: list[Parameter]) -> list[Parameter]:
    """What a partial has fixed is neither shown to the model nor open to it."""
    if not isinstance(function, functools.partial) or not function.keywords:
        return parameters
    return [
        parameter
        for parameter in parameters
        if parameter.name not in function.keywords and parameter.kind is not Parameter.VAR_KEYWORD
    ]


def _injected_defaults(parameters: list[Parameter]) -> dict[str, Any]:
    """What another framework would fill in is never the model's to give."""
    defaults = {}
    for each in parameters:
        if kind := injected_by(each.annotation) or injected_by(each.default):
            if type(each.default) not in SCALARS:
                raise UsageError(
                    f"its parameter {each.name!r} is for {kind}, which only that framework can "
                    "supply. Take an enactor.ToolContext instead, fix it with functools.partial, "
                    "or give it the default None."
                )
            defaults[each.name] = each.default
    return defaults


def _positional_only(parameters: list[Parameter]) -> list[Parameter]:
    """The parameters that cannot be passed by keyword."""
    kinds: tuple[object, ...] = (Parameter.POSITIONAL_ONLY,)
    if any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in parameters):
        kinds = (*_POSITIONAL, Parameter.VAR_POSITIONAL)
    return [parameter for parameter in parameters if parameter.kind in kinds]


def _with_hint(parameter: Parameter, source: Any) -> Parameter:
    """`parameter`, annotated with the type of the value that a call gives for it."""
    try:
        hint = _resolve(parameter.annotation, _globals(source), _locals(source))
        if parameter.kind is Parameter.VAR_POSITIONAL:
            hint = list[hint]  # type: ignore[valid-type]
        elif parameter.default is None and hint is not Any:
            hint = typing.Optional[hint]  # noqa: UP045 (not every annotation supports `|`)
    except Exception as error:
        raise UsageError(
            f"the annotation of {parameter.name!r} cannot be evaluated ({error}). "
            "Define or import its types above the tool, outside `if TYPE_CHECKING`."
        ) from None
    return parameter.replace(annotation=hint)


def _return_hint(annotation: Any, source: Any) -> Callable[[], Any]:
    """A result is never validated, so its type may be defined further down, or not at all."""
    namespace = _globals(source)

    def resolve_later() -> Any:
        try:
            return _resolve(annotation, namespace, {})
        except Exception:
            return Any

    try:
        hint = _resolve(annotation, namespace, _locals(source))
    except Exception:
        return resolve_later
    return lambda: hint


def _resolve(annotation: Any, namespace: dict[str, Any], scope: Mapping[str, Any]) -> Any:
    if annotation is Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    return typing.get_type_hints(holder, namespace, scope, include_extras=True)["hint"]


def _globals(source: Any) -> dict[str, Any]:
    module = sys.modules.get(getattr(source, "__module__", None) or "")
    return getattr(source, "__globals__", vars(module) if module else {})


def _locals(source: Any) -> dict[str, Any]:
    """The variables of the function or class body that defines `source`, if it is still running.

    A postponed annotation may name a class that exists only there.
    """
    scope = getattr(source, "__qualname__", "")
    found: dict[str, Any] = {}
    frame: FrameType | None = inspect.currentframe() if "." in scope else None
    while frame is not None:
        if frame.f_globals is _globals(source) and scope.startswith(f"{frame.f_code.co_qualname}."):
            found = {**frame.f_locals, **found}
        frame = frame.f_back
    return found

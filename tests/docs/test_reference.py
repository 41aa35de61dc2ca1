"""The generated reference is only as whole as the docstrings and help texts that it is made of."""

import dataclasses
import inspect

import pytest

import enactor
from enactor.cli._main import COMMANDS, load_command
from scripts.reference import EXAMPLE, described, pages, public_names, settings
from tests.docs.pages import DOCS, GENERATED
from tests.support.command_line import load_config

PUBLIC = {path: value for path, value in public_names().items() if callable(value)}
NOT_CONSTRUCTED = (enactor.Model, enactor.Tool)


def undescribed(value):
    """Its own docstring, if that is missing, and each field or parameter that it leaves out."""
    if not value.__doc__:
        return ["__doc__"]
    if dataclasses.is_dataclass(value) and "__dataclass_fields__" in vars(value):
        names = [field.name for field in dataclasses.fields(value)]
    elif inspect.isclass(value) and ("__init__" not in vars(value) or value in NOT_CONSTRUCTED):
        names = []
    else:
        function = value.__init__ if inspect.isclass(value) else value
        names = inspect.signature(function).parameters.keys() - {"self", "options"}
    return [name for name in names if name[0] != "_" and not described(value).get(name)]


@pytest.mark.parametrize("path", PUBLIC)
def test_every_field_and_parameter_is_described(path):
    assert undescribed(PUBLIC[path]) == []


def test_a_missing_description_is_found():
    def pay(cents, to):
        """Pay.

        Args:
            cents: How much.
        """

    assert undescribed(pay) == ["to"]


def test_every_method_and_property_is_described():
    """One that overrides a framework's is for the framework to describe."""
    missing = [
        f"{path}.{name}"
        for path, kind in PUBLIC.items()
        if inspect.isclass(kind)
        for name, member in vars(kind).items()
        if name[0] != "_" and (inspect.isfunction(member) or isinstance(member, property))
        if not member.__doc__ and not hasattr(kind.__mro__[1], name)
    ]
    assert missing == []


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_has_help(command):
    assert [each.name for each in load_command(command).params if not each.help] == []


def test_every_config_key_is_described():
    assert [(each.table, each.key) for each in settings() if not each.meaning] == []


def test_the_example_config_loads(tmp_path):
    (tmp_path / "enactor.toml").write_text(EXAMPLE)
    assert load_config(tmp_path / "enactor.toml").budget.cost == 0.5


def test_the_pages_hold_every_name_flag_key_and_route():
    made = pages()
    assert {DOCS / path for path in made} >= GENERATED
    assert all(f"::: {path}\n" in "".join(made.values()) for path in public_names())
    assert "| `--approve ID|all|plan` |" in made["reference/cli.md"]
    assert "| `memory_mb` | number | `1024` |" in made["reference/config.md"]
    assert "`POST /v1/runs/{id}/resume`" in made["reference/rest.md"]

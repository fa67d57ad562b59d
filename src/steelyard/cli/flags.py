"""The keys of sections as flags: on the command line, in the help, and in messages."""

import inspect
from collections.abc import Collection
from dataclasses import field, make_dataclass
from functools import cache
from typing import Annotated, Any

from cyclopts import Group, Parameter

from steelyard.cli.values import ALIASES
from steelyard.errors import Message, Option
from steelyard.recipes.keys import Section, name_clash
from steelyard.recipes.sections import FURTHER_STEPS, StepSection
from steelyard.survey.methods import STEPS

# Flags of the commands themselves that the library's messages name.
_OTHER_FLAGS = ("n", "response", "response_along", "samples", "workers", "overwrite")


def _spelled(name: str) -> str:
    return f"--{name.replace('_', '-')}"


@cache
def _flag_names() -> dict[tuple[str | None, str], str]:
    """By method and option, or by None and a name where that alone leaves no doubt."""
    names: dict[tuple[str | None, str], str] = {(None, name): name for name in _OTHER_FLAGS}
    by_parameter: dict[str, set[str]] = {}
    for section in (*Section.__subclasses__(), *FURTHER_STEPS.values()):
        for key, entry in section.entries.items():
            name = section.flag_name(key)
            names[None, name] = name
            for method, option in entry.options.items():
                names[method, option.name] = name
                by_parameter.setdefault(option.name, set()).add(name)
    for parameter, (name, *rivals) in by_parameter.items():
        if not rivals:
            names.setdefault((None, parameter), name)
    return names


def as_flag(option: Option, method: str | None = None) -> str | Option:
    """An option as it is typed. `method` is whose it is taken to be, if it does not say."""
    names = _flag_names()
    name = names.get((option.method or method, option.name)) or names.get((None, option.name))
    if name is None or type(option) is not Option:  # it has no flag, or is to be corrected in a recipe
        return option
    return _spelled(name) if option.value is None else f"{_spelled(name)} {option.value}"


def _help(text: str, name: str, method: str | None) -> str:
    aliases = [f" Also {alias}." for alias, flag in ALIASES.items() if flag == _spelled(name)]
    return Message(text).reworded(Option, lambda option: as_flag(option, method)) + "".join(aliases)


class Flags:
    """What was typed for the sections of a command."""

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None and value is not False}

    def section[Kind: Section](self, kind: type[Kind]) -> Kind:
        given = self.given()
        return kind(**{key: given[name] for key in kind.entries if (name := kind.flag_name(key)) in given})


NO_FLAGS = Flags()


def flags_of(headed: dict[str, type[Section]], *, required: Collection[str] = ()) -> Any:
    """The type of a command's parameter that takes the flags of these sections, each under its heading.

    Its value is a `Flags`. The help shows the headings in their order.
    """
    fields: dict[str, tuple] = {}

    def add(name: str, written: Any, help: str, group: Group) -> None:
        if name in fields:
            raise name_clash(name)
        kind, default = (bool, False) if written is bool else (written | None, None)
        described = Annotated[kind, Parameter(help=help, group=group)]  # type: ignore[valid-type]
        fields[name] = (name, described) if name in required else (name, described, field(default=default))

    for heading, section in headed.items():
        group = Group.create_ordered(heading)
        if issubclass(section, StepSection) and section.subject is None:  # a switch asks for such a step
            add(section.step, bool, _help(_summary(section), section.step, section.step), group)
        for key, entry in section.entries.items():
            name, text = section.flag_name(key), entry.help
            if issubclass(section, StepSection) and key == section.subject:
                text = f"{_summary(section)} {text}"
            add(name, entry.written, _help(text, name, next(iter(entry.options), None)), group)
    flags: Any = make_dataclass("CommandFlags", fields.values(), bases=(Flags,), frozen=True, kw_only=True)
    return Annotated[flags, Parameter(name="*")]


def _summary(section: type[StepSection]) -> str:
    return (inspect.getdoc(STEPS[section.step]) or "").partition("\n")[0]

"""How the options that the library declares become the keys of a section, and return to their methods as arguments."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, get_args, get_origin

from steelyard.errors import Message, Option, SteelyardError
from steelyard.recipes.text_forms import assignments, number
from steelyard.survey.data.declarations import Declared, Role, declared


@dataclass(frozen=True)
class Entry:
    """One key of a section, which is also a flag.

    `options` are the declared options that it sets, by the name of their method. A key of the recipe's own has none.
    """

    key: str
    written: Any
    help: str
    role: Role | None = None
    options: Mapping[str, Declared] = field(default_factory=dict)


def key(written: Any, help: str, role: Role | None = None) -> Any:
    """In the body of a section, a key that no method of the library declares."""
    return Entry("", written, help, role)


def keys_of(method: Callable, *, without: Collection[str] = ()) -> tuple[Entry, ...]:
    """In the body of a section, a key for each option that the method declares."""
    offered = [option for option in declared(method).values() if option.offered]
    return tuple(entry_for(method, option) for option in offered if option.name not in without)


def entry_for(method: Callable, option: Declared) -> Entry:
    name, help = option.key, option.help
    if _is_on_by_default(option):  # a switch that is off counts as not given
        name, help = f"no_{name}", f"Turn this off: {help}"
    elif not option.required and option.default is not None and option.default is not False:
        shown = option.default if isinstance(option.default, tuple | list) else [option.default]
        help += f" Default: {' '.join(map(str, shown))}." * bool(shown)
    written = option.written if _mapped_to(option) is None else list[str]
    return Entry(name, written, help, option.role, {method.__name__: option})


def _is_on_by_default(option: Declared) -> bool:
    return option.written is bool and option.default is True


def _mapped_to(option: Declared) -> type | None:
    """The type of the values, if the option is a mapping. That is written as items such as sales=500."""
    return get_args(option.written)[1] if get_origin(option.written) in (Mapping, dict) else None


def _argument(option: Declared, value: Any, method: str) -> Any:
    """A key's value as its method takes it."""
    if _is_on_by_default(option):
        return False
    if (kind := _mapped_to(option)) is None:
        return value
    is_numeric = kind in (int, float)
    form = Message(t"{Option(option.name, method=method)} name={'5' if is_numeric else 'value'}")
    items = assignments(value, form)
    return {name: number(text, kind, form) for name, text in items.items()} if is_numeric else items


def is_offered(method: Callable) -> bool:
    """Whether a recipe can give a step or an estimator all that it needs."""
    _, *parameters = inspect.signature(method).parameters.values()
    offered = {name for name, option in declared(method).items() if option.offered}
    return all(each.name in offered or each.default is not each.empty for each in parameters)


class Section:
    """A subclass is a frozen dataclass with a field for each `key` and `keys_of` in its body, in that order.

    A key that was not given is None, or False if it is a switch, so that the method's own default applies.
    """

    entries: ClassVar[dict[str, Entry]]

    def __init_subclass__(cls) -> None:
        cls.entries = {}
        for name, member in list(vars(cls).items()):
            if isinstance(member, Entry):
                cls._add(replace(member, key=name))
            elif isinstance(member, tuple) and not name.startswith("__"):
                delattr(cls, name)
                for entry in member:
                    cls._add(entry)
        annotations = {}
        for name, entry in cls.entries.items():
            is_switch = entry.written is bool
            annotations[name] = bool if is_switch else entry.written | None
            setattr(cls, name, False if is_switch else None)
        cls.__annotations__ = annotations
        dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    def _add(cls, entry: Entry) -> None:
        """Methods share a key where their options have one name and one type."""
        if earlier := cls.entries.get(entry.key):
            if earlier.written != entry.written or not (earlier.options and entry.options):
                raise name_clash(entry.key)
            entry = replace(earlier, options={**earlier.options, **entry.options})
        elif hasattr(Section, entry.key):
            raise name_clash(entry.key)
        cls.entries[entry.key] = entry

    if TYPE_CHECKING:

        def __init__(self, **keys: Any) -> None: ...

        def __getattr__(self, key: str) -> Any: ...

    @classmethod
    def flag_name(cls, key: str) -> str:
        """What a key is called on the command line, which all sections share."""
        return key

    def given(self, *keys: str) -> dict[str, Any]:
        """The keys that are set, among those named or all."""
        values = {name: getattr(self, name) for name in keys or self.entries}
        return {name: value for name, value in values.items() if value is not None and value is not False}

    def changed(self, **keys: Any) -> Self:
        return type(self)(**(self.given() | keys))

    def under(self, other: Self) -> Self:
        """These keys, with those that are set in `other` in their place."""
        return self.changed(**other.given())

    def given_for(self, method: str) -> dict[str, Any]:
        """The keys that are set, among those of one method."""
        return {name: value for name, value in self.given().items() if method in self.entries[name].options}

    def arguments_for(self, method: str) -> dict[str, Any]:
        """The same under the names of the method's parameters, none of which may be missing."""
        given, arguments = self.given(), {}
        for name, entry in self.entries.items():
            option = entry.options.get(method)
            if option and name in given:
                arguments[option.name] = _argument(option, given[name], method)
            elif option and option.required:
                raise SteelyardError(
                    t"{Option(option.name, method=method)} was not given, and {method} needs it."
                )
        return arguments

    def columns_by_role(self) -> Iterator[tuple[Role, Any]]:
        """The columns that the keys name."""
        for name, columns in self.given().items():
            entry = self.entries[name]
            if entry.role:
                method, option = next(iter(entry.options.items()), ("", None))
                yield (
                    entry.role,
                    list(_argument(option, columns, method)) if option and _mapped_to(option) else columns,
                )


def name_clash(key: str) -> TypeError:
    return TypeError(f"Two options would have the key {key!r}. Give the new one another, with Key(name=...).")

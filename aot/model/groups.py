"""Relate the flat names of arguments, such as `cache.k[0]`, to the tuples that hold them."""

import re
from collections import namedtuple
from collections.abc import Iterable
from typing import Any

Key = str | int


class Group(dict[Key, Any]):
    """The members of a tuple by index, or of a named tuple by name."""

    @property
    def is_named(self) -> bool:
        return isinstance(next(iter(self)), str)


def member_name(group: str, key: Key) -> str:
    return f"{group}[{key}]" if isinstance(key, int) else f"{group}.{key}"


def path_of(name: str) -> list[Key]:
    """Split a flat name.

    >>> path_of("cache.k[0]")
    ['cache', 'k', 0]
    """
    return [int(key) if key.isdigit() else key for key in re.findall(r"\w+", name)]


def as_identifier(name: str) -> str:
    return "_".join(map(str, path_of(name)))


def nest(values: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return the value or the `Group` of each parameter, given values by their flat names."""
    root: dict[Any, Any] = {}
    for name, value in values:
        *outer, last = path_of(name)
        group = root
        for key in outer:
            group = group.setdefault(key, Group())
        group[last] = value
    return root


def as_tuples(value: Any) -> Any:
    """Turn each `Group` into a tuple or a named tuple."""
    if not isinstance(value, Group):
        return value
    members = [as_tuples(member) for member in value.values()]
    if not value.is_named:
        return tuple(members)
    cls: Any = namedtuple("Group", map(str, value))  # type: ignore[misc]
    return cls(*members)

"""Define parsed YAML nodes with line numbers, and collect the errors found in them."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from aot.errors import Problem, suggest
from aot.model.labels import spell

T = TypeVar("T")

_MAX_PROBLEMS = 200
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")

# The value of an undefined `$axis`. Reading it stops there, and what is beside it is still checked.
UNRESOLVED = object()


class Invalid(Exception):
    """The value being read is unusable."""

    def __init__(self, line: int, field: str, message: str) -> None:
        super().__init__(message)
        self.line, self.field, self.message = line, field, message


class Reported(Exception):
    """The value being read is unusable, and the reason is already recorded."""


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """A scalar, a list of nodes, or a dict from key text to node."""

    value: Any
    line: int
    text: str = ""  # a scalar as it was written: `1.10` is not "1.1" in an environment
    key: "Node | None" = None  # where this is a mapping's value

    def plain(self) -> Any:
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        return self.value

    @property
    def is_scalar(self) -> bool:
        return not isinstance(self.value, list | dict)

    @property
    def key_line(self) -> int:
        return (self.key or self).line

    def wrong(self, field: str, expected: str) -> Invalid:
        if self.value is UNRESOLVED:
            raise Reported
        found = "nothing" if self.value is None else repr(spell(self.plain())[:60])
        return Invalid(self.line, field, f"expected {expected}, and found {found}.")

    def items(self) -> list["Node"]:
        """A list's items. A single value stands for a list of one."""
        if self.value is None:
            return []
        return self.value if isinstance(self.value, list) else [self]

    def mapping(self, field: str, expected: str) -> dict[str, "Node"]:
        if self.value is None:
            return {}
        if not isinstance(self.value, dict):
            raise self.wrong(field, expected)
        return self.value

    def string(self, field: str, expected: str) -> str:
        if not self.is_scalar or self.value is None or not self.text.strip():
            raise self.wrong(field, expected)
        return self.text.strip()

    def boolean(self, field: str) -> bool:
        if not isinstance(self.value, bool):
            raise self.wrong(field, "true or false")
        return self.value


class Problems:
    """The faults of one file. A fault shared by many variants is kept once."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.found: dict[Problem, None] = {}

    @property
    def are_many(self) -> bool:
        """Whether to stop looking, because each further hint would search all of the names."""
        return len(self.found) > _MAX_PROBLEMS

    def add(self, line: int, field: str, message: str) -> None:
        self.found[Problem(self.file, line, field, message)] = None

    @contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except Invalid as invalid:
            self.add(invalid.line, invalid.field, invalid.message)
        except Reported:
            pass

    def attempt(self, read: Callable[..., T], *args: Any) -> T | None:
        """What `read` returns, or None with its fault recorded."""
        # This runs for each field of each variant, and `catching` costs several times as much.
        try:
            return read(*args)
        except Invalid as invalid:
            self.add(invalid.line, invalid.field, invalid.message)
        except Reported:
            pass
        return None

    def check_keys(self, mapping: dict[str, Node], field: str, known: Collection[str]) -> None:
        for key, node in mapping.items():
            if key not in known and not self.are_many:
                place = f"{field}.{key}" if field else key
                self.add(node.key_line, place, f"unknown key {key!r}. {suggest(key, known)}")


def identifier(text: str, line: int, field: str) -> str:
    if not _IDENTIFIER.fullmatch(text):
        raise Invalid(
            line,
            field,
            f"{text[:80]!r} cannot be a name. "
            "Use up to 64 ASCII letters, digits and underscores, not starting with a digit.",
        )
    return text

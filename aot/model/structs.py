"""Define a struct in shared memory, and lay it out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from aot.model.dtypes import DTYPES


@dataclass(frozen=True)
class StructField:
    """A member of a struct: a scalar, an array of `count` elements, or another struct."""

    name: str
    type: "str | Struct"
    count: int | None
    align: int

    @property
    def size(self) -> int:
        if isinstance(self.type, Struct):
            return self.type.size
        return DTYPES[self.type].size * (1 if self.count is None else self.count)

    def __str__(self) -> str:
        count = "" if self.count is None else f"[{self.count}]"
        return f"{self.name}: {self.type}{count} align {self.align}"


@dataclass(frozen=True)
class Struct:
    """Shared memory, laid out as C would."""

    fields: tuple[StructField, ...]

    @property
    def align(self) -> int:
        return max(field.align for field in self.fields)

    @cached_property
    def offsets(self) -> dict[str, int]:
        offsets, end = {}, 0
        for field in self.fields:
            offsets[field.name] = _round_up(end, field.align)
            end = offsets[field.name] + field.size
        return offsets

    @property
    def size(self) -> int:
        last = self.fields[-1]
        return _round_up(self.offsets[last.name] + last.size, self.align)

    def __str__(self) -> str:
        return "{" + ", ".join(map(str, self.fields)) + "}"

    def to_json(self) -> list[dict[str, Any]]:
        return [
            vars(field) | ({} if isinstance(field.type, str) else {"type": field.type.to_json()})
            for field in self.fields
        ]

    @classmethod
    def from_json(cls, data: list[dict[str, Any]]) -> "Struct":
        fields = (
            item if isinstance(item["type"], str) else item | {"type": cls.from_json(item["type"])}
            for item in data
        )
        return cls(tuple(StructField(**item) for item in fields))


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step

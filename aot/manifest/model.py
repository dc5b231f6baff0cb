"""A manifest once it is read and expanded."""

from dataclasses import dataclass
from pathlib import Path

from aot.labels import Label, spell_point
from aot.spec import Import, Variant


@dataclass(frozen=True)
class Program:
    """Where the search for a variant's sources starts."""

    imports: tuple[Import, ...]
    files: tuple[str, ...]
    packages: tuple[str, ...]


@dataclass(frozen=True)
class Point:
    """A variant, with its place in the matrix."""

    labels: dict[str, Label]
    variant: Variant
    program: Program

    def __str__(self) -> str:
        return f"{self.variant.kernel} {self.variant.arch} {spell_point(self.labels)}".rstrip()


@dataclass(frozen=True)
class Manifest:
    path: Path
    kernel: str
    line: int  # of the kernel's name
    axes: dict[str, list[Label]]
    selectors: list[str]
    origins: dict[str, str]
    substituted: frozenset[str]  # the axes that the manifest itself uses
    points: list[Point]

    @property
    def archs(self) -> list[str]:
        return list(dict.fromkeys(point.variant.arch for point in self.points))

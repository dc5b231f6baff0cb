"""Define a manifest as it is after reading and expansion."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aot.errors import Problem
from aot.formats.check import NO_CHECK, CheckSpec
from aot.manifest.tuning import Winner
from aot.model.labels import Label, spell_point
from aot.model.variant import Import, Variant


@dataclass(frozen=True)
class SourceSpec:
    """The imports, files and packages from which a variant's sources are collected."""

    imports: tuple[Import, ...]
    files: tuple[str, ...]
    packages: tuple[str, ...]
    roots: tuple[str, ...] = ()  # `import_roots`, relative to the manifest


@dataclass(frozen=True)
class Point:
    """A variant, with its place in the matrix."""

    labels: dict[str, Label]
    variant: Variant
    source_spec: SourceSpec
    check: CheckSpec = NO_CHECK
    tuned: dict[str, Label] = field(default_factory=dict)  # its combination of `tune`
    winner: Winner | None = None  # the entry of the tuning file that chose that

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
    summary: dict[str, Any]  # the JSON of the `ManifestSummary` that its release stores
    tune: str = ""  # the axes of `tune` with their values, spelt out
    check_errors: tuple[
        Problem, ...
    ] = ()  # errors that stop verifying and tuning, but not building
    warnings: tuple[str, ...] = ()
    interchangeable: frozenset[str] = frozenset()

    @property
    def archs(self) -> list[str]:
        return list(dict.fromkeys(point.variant.arch for point in self.points))

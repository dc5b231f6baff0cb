"""Plan a build: turn manifests into the recipes and libraries of a release."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from aot.builder.sources import Snapshot, take_snapshot
from aot.builder.tuning_fingerprint import tuning_fingerprint
from aot.compilers.toolchain import Toolchain
from aot.errors import UsageError
from aot.formats.check import NO_CHECK, TUNE_PREFIX, CheckSpec
from aot.formats.recipe import Context, Recipe
from aot.link.parts import LinkJob, link_job
from aot.manifest import Manifest, Point, SourceSpec
from aot.model.arch import find_arch
from aot.model.description import Description, LibraryVariant
from aot.model.kernel import group_of
from aot.model.labels import Label


@dataclass(frozen=True)
class Planned:
    """One variant of a build."""

    manifest: Manifest
    point: Point
    recipe: Recipe
    snapshot: Snapshot
    check: CheckSpec = NO_CHECK  # the point's, with its sources
    check_snapshot: Snapshot | None = None
    basis: str | None = None  # of a winner, or of a candidate of `aot tune`


@dataclass(frozen=True)
class PlannedLibrary:
    manifest: Manifest
    arch: str
    variants: list[Planned]
    job: LinkJob


def named_archs(manifests: Sequence[Manifest], wanted: Sequence[str]) -> set[str]:
    """The architectures that an option names, each of which a manifest must list."""
    listed = list(dict.fromkeys(arch for manifest in manifests for arch in manifest.archs))
    archs = set()
    for text in (word for item in wanted for word in str(item).split(",")):
        if (arch := find_arch(text)) is None or arch not in listed:
            raise UsageError(
                f"no manifest lists the architecture {text!r}. "
                f"Add it to a manifest's arch, or choose from: {', '.join(listed)}."
            )
        archs.add(arch)
    return archs


def restrict(manifests: list[Manifest], wanted: Sequence[str]) -> list[Manifest]:
    """Only the variants for the `wanted` architectures; all of them if there are none."""
    if not wanted:
        return manifests
    archs = named_archs(manifests, wanted)
    narrowed = (
        replace(manifest, points=[p for p in manifest.points if p.variant.arch in archs])
        for manifest in manifests
    )
    return [manifest for manifest in narrowed if manifest.points]


def plan(
    manifests: Sequence[Manifest],
    toolchain: Toolchain,
    packages: Callable[[tuple[str, ...]], dict[str, str]],
) -> Iterator[PlannedLibrary]:
    """Plan each library. `packages` maps imports to package digests on the compiling machine."""
    for manifest in manifests:
        contexts: dict[SourceSpec, tuple[Context, Snapshot]] = {}
        by_arch: dict[str, list[Planned]] = {}
        checks = _Checks(manifest.path.resolve().parent)
        has_candidates = any(axis.startswith(TUNE_PREFIX) for axis in manifest.axes)
        for point in manifest.points:
            if point.source_spec not in contexts:
                snapshot = take_snapshot(manifest.path.resolve().parent, point.source_spec)
                installed = packages(tuple(snapshot.sources.imports))
                context = Context(snapshot.sources, installed, toolchain.parts)
                contexts[point.source_spec] = context, snapshot
            context, snapshot = contexts[point.source_spec]
            basis = None
            if has_candidates or point.winner:
                inputs = snapshot, context.packages, toolchain.platform.dsl
                recorded = point.winner.basis if point.winner else None
                basis = tuning_fingerprint(manifest, point, *inputs, recorded)
            recipe = Recipe(point.variant, context)
            planned = Planned(manifest, point, recipe, snapshot, *checks.of(point), basis)
            by_arch.setdefault(point.variant.arch, []).append(planned)
        for arch, variants in by_arch.items():
            recipes = [(planned.point.labels, planned.recipe) for planned in variants]
            job = library_job(manifest.selectors, recipes, toolchain)
            yield PlannedLibrary(manifest, arch, variants, job)


class _Checks:
    """Reads the files of one manifest's references, each once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._snapshots: dict[SourceSpec, Snapshot] = {}
        self._known: dict[tuple[int, int], tuple[CheckSpec, Snapshot | None]] = {}

    def of(self, point: Point) -> tuple[CheckSpec, Snapshot | None]:
        key = id(point.check), id(point.source_spec)
        if key not in self._known:
            self._known[key] = point.check, None
            if imports := point.check.imports:
                # The reference may need the same data files as the kernel.
                data = tuple(name for name in point.source_spec.files if not name.endswith(".py"))
                source_spec = SourceSpec(imports, data, (), point.source_spec.roots)
                if source_spec not in self._snapshots:
                    self._snapshots[source_spec] = take_snapshot(self._folder, source_spec)
                snapshot = self._snapshots[source_spec]
                self._known[key] = replace(point.check, sources=snapshot.sources), snapshot
        return self._known[key]


def library_job(
    selectors: Sequence[str],
    variants: Sequence[tuple[dict[str, Label], Recipe]],
    toolchain: Toolchain,
) -> LinkJob:
    """The link of one kernel's variants for one architecture, given in manifest order."""
    members = (
        LibraryVariant(labels, group_of(selectors, labels), recipe.symbol, recipe.variant.signature)
        for labels, recipe in variants
    )
    first = variants[0][1].variant
    # Two labels for one value are two variants with one object.
    objects = list(dict.fromkeys(recipe.key for _, recipe in variants))
    return link_job(Description.of(first.kernel, first.arch, members), objects, toolchain.linker)

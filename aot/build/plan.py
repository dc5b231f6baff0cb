"""From manifests to the recipes and libraries of a release."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from aot.arch import find_arch
from aot.build.sources import Snapshot, take_snapshot
from aot.compiler.jobs import LinkJob, link_job
from aot.compiler.toolchain import Toolchain
from aot.description import Description, Member
from aot.errors import UsageError
from aot.labels import Label
from aot.manifest import Manifest, Point, Program
from aot.recipe import Context, Recipe
from aot.release import group_of


@dataclass(frozen=True)
class Planned:
    """One variant of a build."""

    manifest: Manifest
    point: Point
    recipe: Recipe
    snapshot: Snapshot


@dataclass(frozen=True)
class PlannedLibrary:
    manifest: Manifest
    arch: str
    variants: list[Planned]
    job: LinkJob


def restrict(manifests: list[Manifest], wanted: Sequence[str]) -> list[Manifest]:
    """Only the variants for the `wanted` architectures; all of them if there are none."""
    if not wanted:
        return manifests
    listed = list(dict.fromkeys(arch for manifest in manifests for arch in manifest.archs))
    archs = set()
    for text in (word for item in wanted for word in str(item).split(",")):
        if find_arch(text) not in listed:
            raise UsageError(
                f"no manifest lists the architecture {text!r}. "
                f"Add it to a manifest's arch, or choose from: {', '.join(listed)}."
            )
        archs.add(find_arch(text))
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
    """`packages` gives the digests of what some imports reach, where the compile will run."""
    for manifest in manifests:
        contexts: dict[Program, tuple[Context, Snapshot]] = {}
        by_arch: dict[str, list[Planned]] = {}
        for point in manifest.points:
            if point.program not in contexts:
                snapshot = take_snapshot(manifest.path.resolve().parent, point.program)
                installed = packages(tuple(snapshot.sources.imports))
                context = Context(snapshot.sources, installed, toolchain.parts)
                contexts[point.program] = context, snapshot
            context, snapshot = contexts[point.program]
            planned = Planned(manifest, point, Recipe(point.variant, context), snapshot)
            by_arch.setdefault(point.variant.arch, []).append(planned)
        for arch, variants in by_arch.items():
            recipes = [(planned.point.labels, planned.recipe) for planned in variants]
            job = library_job(manifest.selectors, recipes, toolchain)
            yield PlannedLibrary(manifest, arch, variants, job)


def library_job(
    selectors: Sequence[str],
    variants: Sequence[tuple[dict[str, Label], Recipe]],
    toolchain: Toolchain,
) -> LinkJob:
    """The link of one kernel's variants for one architecture, given in manifest order."""
    members = (
        Member(labels, group_of(selectors, labels), recipe.symbol, recipe.variant.signature)
        for labels, recipe in variants
    )
    first = variants[0][1].variant
    # Two labels for one value are two variants with one object.
    objects = list(dict.fromkeys(recipe.key for _, recipe in variants))
    return link_job(Description.of(first.kernel, first.arch, members), objects, toolchain.linker)

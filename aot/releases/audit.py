"""Check a release's stored files, and optionally that its sources compile to the same bytes."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace

from aot.base.digests import digest
from aot.compilers import COMPILERS
from aot.errors import IntegrityError
from aot.formats import checksummed
from aot.formats.recipe import Recipe, source_key
from aot.measure.results import results_prefix
from aot.releases import recorded
from aot.store import Store, releases, tags
from aot.store.contents import Contents
from aot.store.directory import DirectoryStore
from aot.store.provenance import differences


@dataclass
class Audit:
    release: str
    files: int = 0
    rebuilt: int = 0  # libraries, and packs of recorded kernels
    problems: list[str] = field(default_factory=list)
    # Calls that its libraries would serve with wrong results, which a new build would not.
    warnings: list[str] = field(default_factory=list)
    # How this machine differs from the one that built the release.
    notes: list[str] = field(default_factory=list)
    # In a release of several platforms, those that this machine's toolchain cannot rebuild.
    skipped: list[str] = field(default_factory=list)


def audit(store: Store, ref: str, *, rebuild: bool = False) -> Audit:
    """Audit the release `ref`. `rebuild` runs its Python on this machine, and uses no cache."""
    report = Audit(tags.resolve(store, ref))
    contents = Contents(store, report.release, lambda error: report.problems.append(str(error)))

    def check(blob: tuple[str, str]) -> None:
        try:
            releases.read_blob(store, report.release, *blob)
        except IntegrityError as error:
            report.problems.append(str(error))

    report.files = 1 + len(store.each(check, contents.blobs()))
    for entry in store.scan(results_prefix(report.release)) if store.can_list else ():
        if checksummed.read_cached(store, entry.key) is None:
            report.problems.append(f"the result {entry.key} is unreadable. Verify or tune again.")
    report.problems = sorted(set(report.problems))
    report.warnings = list(dict.fromkeys(_legacy_risks(contents)))
    if rebuild and not report.problems:
        with tempfile.TemporaryDirectory(prefix="aot-audit-") as folder:
            _rebuild(store, contents, DirectoryStore(folder), report)
    return report


def _legacy_risks(contents: Contents) -> Iterator[str]:
    """Warn of the unsafe calls that libraries from cute-aot 0.2 and earlier accept."""
    for part in contents.parts:
        for variant in (built.recipe.variant for built in part.variants if built.limits is None):
            tensors, risks = variant.signature.tensors, []
            if variant.kind != "expr" and any(len(tensor.shape) > 1 for tensor in tensors):
                risks.append("its 32-bit offsets may wrap in a tensor of over 2**31 elements")
            if variant.entry.source.startswith("aot.kernels."):
                risks.append("it does not refuse an output that overlaps another tensor")
            if not any(tensor.out for tensor in tensors):
                risks.append("it is not launched if any tensor is empty")
            for risk in risks:
                yield f"{variant.kernel} was built by an older cute-aot, so {risk}. Build it again."


def _rebuild(store: Store, contents: Contents, scratch: Store, report: Audit) -> None:
    from aot.builder.executor import local_build_executors
    from aot.builder.plan import library_job
    from aot.jobs.forkserver import CompileLimits
    from aot.jobs.local import usable_cores

    for kind, name in contents.blobs():
        if kind == "sources":
            scratch.put(source_key(name), releases.read_blob(store, report.release, kind, name))
    recorded_with = {
        one.compiler for held in contents.catalogs.values() for one in held.entries
    } & COMPILERS.keys()
    compilers = sorted(recorded_with | ({"cute"} if contents.parts else set()))
    pools = local_build_executors(scratch, usable_cores(), CompileLimits(), compilers)
    with closing(pool := pools[0]):
        notes: dict[str, None] = {}
        contexts = {}

        def here(recipe: Recipe) -> Recipe:
            was = recipe.context
            if was.digest not in contexts:
                packages = pool.packages(tuple(was.sources.imports))
                now = replace(was, packages=packages, toolchain=pool.toolchain.parts)
                notes.update(dict.fromkeys(differences(recipe, Recipe(recipe.variant, now))))
                contexts[was.digest] = now
            return Recipe(recipe.variant, contexts[was.digest])

        own = pool.toolchain.platform.name
        parts = [part for part in contents.parts if contents.platform_of(part) in (None, own)]
        report.skipped = sorted({contents.platform_of(p) or own for p in contents.parts} - {own})
        report.skipped = sorted({*report.skipped, *contents.catalogs} - {own})
        if catalog := contents.catalogs.get(own):
            report.problems += recorded.rebuild(store, report.release, catalog, pools, scratch)
            report.rebuilt += len(catalog.packs)
        elif not parts:
            report.problems.append(f"this machine builds for {own}, which the release lacks.")
        plans = [[(v.labels, here(v.recipe)) for v in part.variants] for part in parts]
        report.notes = list(notes)
        recipes = {recipe.key: recipe for plan in plans for _, recipe in plan}
        outcomes = pool.compile(list(map(pool.compile_job, recipes.values())))
        errors = {key: outcome.error for key, outcome in zip(recipes, outcomes, strict=True)}
        for part, plan in zip(parts, plans, strict=True):
            what = f"{part.kernel.name} for {part.arch}"
            if error := next(filter(None, (errors[recipe.key] for _, recipe in plan)), None):
                report.problems.append(f"{what} does not compile here:\n{error}")
                continue
            job = library_job(part.kernel.selectors, plan, pool.toolchain)
            pool.link([job])
            record = checksummed.read_cached(scratch, job.key)
            report.rebuilt += 1
            if record is None or digest(record.payload) != part.library.digest:
                report.problems.append(f"{what} compiles to other bytes than the release holds.")

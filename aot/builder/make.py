"""Compile and link the planned libraries that the cache lacks, and publish the release."""

import logging
from collections.abc import Sequence

from aot.base.digests import digest
from aot.builder import advice
from aot.builder.discovery import Discovery
from aot.builder.executor import BuildExecutor
from aot.builder.explain import Explainer
from aot.builder.plan import Planned, PlannedLibrary
from aot.builder.publish import Linked, PlatformBuild, ensure, publish
from aot.builder.recorded import compile_recorded
from aot.builder.result import BuildResult, VariantCompile
from aot.errors import BuildError
from aot.formats import checksummed
from aot.formats.recipe import source_key
from aot.formats.record import Record
from aot.inputs.probes import Probe
from aot.jobs.outcome import CompileResult
from aot.store import Store

_log = logging.getLogger(__name__)

_ATTEMPTS = 4


def make_release(
    store: Store,
    plans: Sequence[tuple[BuildExecutor, list[PlannedLibrary]]],
    result: BuildResult,
    progress: bool,
    record: Record,
) -> str | None:
    """Build each toolchain's libraries and recorded kernels, and publish them as one release.

    Returns its digest, or None if a variant fails. The cache may be damaged, or expire during the
    build, so whatever is missing is made again.
    """
    builders: list[_PlatformBuilder] = []
    builders += [
        _PlatformBuilder(store, *plan, result, progress, builders)
        for plan in plans
        if plan[0].toolchain.compiler == "cute"
    ]
    try:
        for _ in range(_ATTEMPTS):
            # After a failure the other platforms still compile, so one build shows every error.
            builds = [builder.build() for builder in builders]
            code = compile_recorded(store, [one for one, _ in plans], record, result, progress)
            if None in builds or result.failed:
                return None
            is_whole = len(code) == len(record.compiles)
            if is_whole and (release := publish(store, [*filter(None, builds)], record, code)):
                return release
            for builder in builders:
                builder.linked.clear()
        raise _store_error(store)
    finally:
        saved = sum(builder.saved_seconds() for builder in builders)
        result.saved_seconds = round(result.saved_seconds + saved, 3)


def _store_error(store: Store) -> BuildError:
    return BuildError(f"{store.url} keeps losing or damaging what is written. Check it.")


class _PlatformBuilder:
    """Gets one toolchain's libraries into the cache. `group` is every builder of the release."""

    def __init__(
        self,
        store: Store,
        executor: BuildExecutor,
        libraries: list[PlannedLibrary],
        result: BuildResult,
        progress: bool,
        group: list["_PlatformBuilder"],
    ) -> None:
        self._store, self._executor, self._result = store, executor, result
        self._libraries, self._progress, self._group = libraries, progress, group
        self._discovery = Discovery(executor, store.url)
        self.linked: dict[str, Linked] = {}
        self._probes: dict[str, dict[str, list[Probe]]] = {}  # by library's key, then by context
        self._compiles: dict[int, VariantCompile] = {}  # by the identity of a `Planned`
        self._pending = sum(len(library.variants) for library in libraries)

    def build(self) -> PlatformBuild | None:
        """Return the linked libraries, or None if a variant fails."""
        while self._link(libraries := self._libraries):
            widened = list(map(self._widen, libraries))
            if all(new is old for new, old in zip(widened, libraries, strict=True)):
                self._result.warnings += self._discovery.take_warnings()
                return PlatformBuild(self._executor.toolchain.platform, libraries, self.linked)
            self._libraries = widened
        return None

    def _widen(self, library: PlannedLibrary) -> PlannedLibrary:
        is_new = any(id(planned) in self._compiles for planned in library.variants)
        return self._discovery.widen(library, self._probes[library.job.key], is_new=is_new)

    def _report_compiles(self) -> None:
        """List them in manifest order, whichever finished first."""
        found = (
            builder._compiles.get(id(planned))
            for builder in self._group
            for library in builder._libraries
            for planned in library.variants
        )
        self._result.compiles = [item for item in found if item]

    def _report_pending(self, count: int) -> None:
        self._pending = count
        self._result.pending = sum(builder._pending for builder in self._group)

    def saved_seconds(self) -> float:
        """A library's header has the compile time of all its objects, so none need be read."""
        saved = 0.0
        for library in self._libraries:
            if linked := self.linked.get(library.job.key):
                compiles = ((p.recipe, self._compiles.get(id(p))) for p in library.variants)
                spent = {recipe.key: item.seconds for recipe, item in compiles if item}
                saved += max(0.0, linked.seconds - sum(spent.values()))
        return saved

    def _link(self, libraries: list[PlannedLibrary]) -> bool:
        """Compile and link until the cache has every library. Return False if a variant fails."""
        damaged: set[str] = set()
        self._report_compiles()
        for attempt in range(_ATTEMPTS + 1):
            if not (pending := self._unlinked(libraries)):
                self._report_pending(0)
                return True
            if attempt == _ATTEMPTS:
                break
            variants = [planned for library in pending for planned in library.variants]
            # Objects are listed and not read, to save time. The link finds damaged ones.
            missing = {planned.recipe.key for planned in variants}
            prefixes = {key.rpartition("/")[0] + "/" for key in missing}
            missing = missing.difference(*self._store.each(self._list, prefixes)) | damaged
            _log.info("%d objects to compile, %d libraries to link", len(missing), len(pending))
            try:
                self._compile([planned for planned in variants if planned.recipe.key in missing])
            finally:
                self._report_compiles()
            if self._result.failed:
                return False
            damaged = self._executor.link([library.job for library in pending])
        raise _store_error(self._store)

    def _list(self, prefix: str) -> list[str]:
        return [entry.key for entry in self._store.scan(prefix)]

    def _unlinked(self, libraries: list[PlannedLibrary]) -> list[PlannedLibrary]:
        """Note the libraries that the cache has, and return the others."""
        libraries = [library for library in libraries if library.job.key not in self.linked]

        def read(key: str) -> None:
            if record := checksummed.read_cached(self._store, key):
                header, data = record
                facts = (header[name] for name in Linked._fields[2:])
                self.linked[key] = Linked(digest(data), len(data), *facts)
                self._probes[key] = header.get("probes", {})

        self._store.each(read, [library.job.key for library in libraries])
        return [library for library in libraries if library.job.key not in self.linked]

    def _compile(self, variants: list[Planned]) -> None:
        self._report_pending(len(variants))
        if not variants:
            return
        by_key: dict[str, list[Planned]] = {}
        for planned in variants:
            by_key.setdefault(planned.recipe.key, []).append(planned)
        snapshots = {id(planned.snapshot): planned.snapshot for planned in variants}.values()
        sources = {source_key(name): data for s in snapshots for name, data in s.contents.items()}
        self._store.each(lambda key: ensure(self._store, key, sources[key]), sources)

        groups, platform = list(by_key.values()), self._executor.toolchain.platform.name
        explainer = Explainer(self._store, self._result.tag, platform)
        warnings = dict.fromkeys(self._result.warnings)

        def describe(index: int, outcome: CompileResult) -> str | None:
            item = None
            for planned in () if outcome.cached or outcome.source_lost else groups[index]:
                item = self._compiles[id(planned)] = VariantCompile(
                    planned.recipe.variant.kernel,
                    planned.recipe.variant.arch,
                    planned.point.labels,
                    explainer.why(planned),
                    round(outcome.seconds, 3),
                    advice.error_text(planned, outcome),
                    outcome.worker,
                    platform if self._group[1:] else None,
                )
                warnings.update(dict.fromkeys(advice.warnings(planned, outcome)))
                self._result.compiles.append(item)
            self._report_pending(self._pending - len(groups[index]))
            return item.failure if item else None

        jobs = [self._executor.compile_job(same[0].recipe) for same in groups]
        self._executor.compile(jobs, describe, self._progress)
        self._result.warnings = list(warnings)

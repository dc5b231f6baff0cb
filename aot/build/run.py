"""A build from start to end."""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import closing

from aot.arch import TARGETS
from aot.build import advice
from aot.build.executor import Executor
from aot.build.explain import Explainer
from aot.build.local import LocalPool
from aot.build.plan import Planned, PlannedLibrary, plan, restrict
from aot.build.progress import Progress
from aot.build.publish import Linked, ensure, find_linked, publish
from aot.build.result import BuildResult, Compile
from aot.compiler.cores import usable_cores
from aot.compiler.forkserver import Limits
from aot.compiler.toolchain import installed_targets
from aot.errors import BuildError, UsageError
from aot.manifest import load
from aot.recipe import source_key
from aot.store import Store, open_store, tags

Location = str | os.PathLike[str]

_LINK_ATTEMPTS = 3


def build(
    paths: Location | Iterable[Location],
    *,
    store: Location | None = None,
    tag: str = "latest",
    arch: str | Sequence[str] | None = None,
    jobs: int | None = None,
    timeout: float = Limits.seconds,
    memory_limit: float = Limits.memory_gib,
    progress: bool = False,
) -> BuildResult:
    """Build the manifests at `paths`, with the options of `aot build`.

    Raises `ManifestError` for faulty manifests. If any variant fails, raises `BuildError` with
    the report as its `result`: nothing is published, and the other variants stay cached.
    """
    started = time.monotonic()
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not paths:
        raise UsageError("name at least one manifest, or a folder of them.")
    if jobs is not None and jobs < 1:
        raise UsageError(f"jobs is {jobs}, and must be at least 1.")
    tags.check_tag(tag)
    limits = Limits(timeout, memory_limit)
    manifests = load(paths, installed_targets() or TARGETS)
    manifests = restrict(manifests, [arch] if isinstance(arch, str) else arch or ())

    target = open_store(store, create=True)
    result = BuildResult(target.url, tag, sum(len(manifest.points) for manifest in manifests))
    with closing(LocalPool(target, jobs or usable_cores(), limits)) as executor:
        libraries = list(plan(manifests, executor.toolchain, executor.packages))
        linked = _Run(target, executor, result, progress).make(libraries)
    if not result.failed:
        result.release = publish(target, executor.toolchain.platform, libraries, linked)
        tags.move(target, tag, result.release)
    result.seconds = round(time.monotonic() - started, 3)
    if result.failed:
        raise BuildError(result.describe_failures(), result)
    return result


class _Run:
    """Gets libraries into the store's cache, with as little work as the cache allows."""

    def __init__(
        self, store: Store, executor: Executor, result: BuildResult, progress: bool
    ) -> None:
        self.store, self.executor, self.result, self.progress = store, executor, result, progress
        self.compiles: dict[int, Compile] = {}

    def make(self, libraries: list[PlannedLibrary]) -> dict[str, Linked]:
        linked: dict[str, Linked] = {}
        pending = self.unlinked(libraries, linked)
        variants = [planned for library in pending for planned in library.variants]
        # Listing is cheap and reading is not, so damage shows only when a link reads an object.
        prefixes = {planned.recipe.key.rpartition("/")[0] + "/" for planned in variants}
        listings = self.store.each(
            lambda prefix: [e.key for e in self.store.scan(prefix)], prefixes
        )
        missing = {planned.recipe.key for planned in variants}.difference(*listings)
        for _ in range(_LINK_ATTEMPTS):
            self.compile([planned for planned in variants if planned.recipe.key in missing])
            if not pending or self.result.failed:
                return linked
            links = self.executor.link([library.job for library in pending])
            missing = {key for _, damaged in links for key in damaged}
            pending = self.unlinked(pending, linked)
        if pending:
            raise BuildError(
                f"{self.store.url} keeps losing or damaging what is written. Check it."
            )
        return linked

    def unlinked(
        self, libraries: list[PlannedLibrary], linked: dict[str, Linked]
    ) -> list[PlannedLibrary]:
        """Note the libraries that are cached in `linked`, and return the others."""
        found = self.store.each(lambda library: find_linked(self.store, library), libraries)
        linked |= {lib.job.key: item for lib, item in zip(libraries, found, strict=True) if item}
        return [library for library in libraries if library.job.key not in linked]

    def compile(self, variants: list[Planned]) -> None:
        if not variants:
            return
        by_key: dict[str, list[Planned]] = {}
        for planned in variants:
            by_key.setdefault(planned.recipe.key, []).append(planned)
        snapshots = {id(planned.snapshot): planned.snapshot for planned in variants}.values()
        sources = {source_key(name): data for s in snapshots for name, data in s.contents.items()}
        self.store.each(lambda key: ensure(self.store, key, sources[key]), sources)

        outcomes = self.executor.compile([same[0].recipe for same in by_key.values()])
        explainer = Explainer(self.store, self.result.tag)
        warnings = dict.fromkeys(self.result.warnings)
        with closing(Progress(len(by_key), self.progress)) as progress:
            for recipe, outcome in outcomes:
                item = None
                for planned in () if outcome.cached else by_key[recipe.key]:
                    item = self.compiles[id(planned)] = Compile(
                        recipe.variant.kernel,
                        recipe.variant.arch,
                        planned.point.labels,
                        explainer.why(planned),
                        round(outcome.seconds, 3),
                        advice.error_text(planned, outcome),
                    )
                    warnings |= dict.fromkeys(advice.warnings(planned, outcome))
                progress.advance(item)
        # In manifest order, whichever finished first.
        for planned in variants:
            if id(planned) in self.compiles:
                self.compiles[id(planned)] = self.compiles.pop(id(planned))
        self.result.compiles = list(self.compiles.values())
        self.result.warnings = list(warnings)

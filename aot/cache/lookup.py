"""Find a compile in the release, on the disk or in the store, or else run the compiler."""

import random
import threading
import time
from typing import NamedTuple

from aot.base.logs import ERROR, JIT, log, tolerating
from aot.cache.entries import Entries
from aot.cache.release import ServedRelease
from aot.cache.settings import Settings
from aot.cache.toolchains import Miss, Toolchains
from aot.compilers.interface import Compiler, Pending, Result
from aot.formats.artifact import Artifact
from aot.metrics.counters import CompileCounts

# The program's own random numbers must not depend on the cache.
_RANDOM = random.SystemRandom()


class _Spent(threading.local):
    milliseconds = 0


_spent = _Spent()


class Outcome(NamedTuple):
    counts: CompileCounts
    miss: Miss | None = None  # why the first source did not serve it
    is_released: bool = False  # The release served it.
    is_late: bool = False  # The release lacks it.


def _find(source: ServedRelease | Entries, pending: Pending) -> Artifact | Miss:
    found = source.find(pending)
    # An adapter may know a second key under which the same compile could have been stored.
    if isinstance(found, Miss) and (alias := getattr(pending, "alias", None)):
        return other if isinstance(other := source.find(alias), Artifact) else found
    return found


class Lookup:
    def __init__(self, settings: Settings) -> None:
        self._settings, self.toolchains = settings, Toolchains()
        self.release = ServedRelease(settings, self.toolchains) if settings.release else None
        self._entries = Entries(settings, self.toolchains)

    def add(self, compiler: Compiler) -> None:
        if self._settings.release or self._settings.record:
            self.toolchains.add(compiler, portable=True)
        if self._settings.record or not self._settings.release:
            self.toolchains.add(compiler, portable=False)

    def is_gated(self, compiler: str) -> bool:
        """Return whether this compiler may not run."""
        is_covered = not self.release or self.release.covers(compiler)
        return self._settings.on_miss == "error" and is_covered

    def is_left_out(self, pending: Pending) -> bool:
        """Return whether a dry run does without this.

        It can time nothing, and the DSL's code would only be launched. But nvcc's output is linked,
        and only Triton's stages know which candidates are valid.
        """
        return bool(self._settings.arch) and (
            pending.kind == "tuning" or pending.compiler == "cute"
        )

    def key(self, pending: Pending) -> str:
        """Return the key that is looked up first. Raises `AotError` if the toolchain has none."""
        return self.toolchains.key(pending, portable=bool(self.release))

    def run(self, pending: Pending) -> Outcome:
        outcome = self._look_up(pending)
        counts = outcome.counts
        if pending.kind == "internal":
            return Outcome(CompileCounts(probe_compiles=counts.compiles))
        if pending.kind == "direct":
            counts = counts._replace(direct_hits=counts.traced_hits, traced_hits=0)
            return outcome._replace(counts=counts)
        if pending.kind == "tuning":
            renamed = {"tuning_hits": counts.traced_hits, "tunings": counts.compiles}
            return outcome._replace(counts=counts._replace(traced_hits=0, compiles=0, **renamed))
        return outcome

    def _look_up(self, pending: Pending) -> Outcome:
        is_gated = self.is_gated(pending.compiler) and pending.kind != "internal"
        if self.release and pending.kind == "tuning" and not self.release.named(pending.kernel):
            is_gated = False  # A record with no GPU has only the candidates, which are gated.
        unreleased = None
        if self.release and self.release.covers(pending.compiler):
            found = _find(self.release, pending)
            if counts := self._use(pending, found):
                return Outcome(counts, is_released=True)
            unreleased = found if isinstance(found, Miss) else Miss("its code did not load", True)
        is_late = bool(unreleased and not unreleased.is_unanswered)
        if unreleased and is_gated:  # The cache may not hide what a new node lacks.
            return Outcome(CompileCounts(refusals=1), unreleased, is_late=is_late)
        if self.is_left_out(pending) and not is_gated:
            return Outcome(CompileCounts(compiles=+bool(unreleased)), unreleased)
        found = _find(self._entries, pending)
        if counts := self._use(pending, found):
            return Outcome(counts, unreleased, is_late=is_late)
        with self._entries.compiling(pending):
            # Another process may have compiled it while this one waited.
            if counts := self._use(pending, self._entries.find(pending, is_local=True)):
                return Outcome(counts, unreleased, is_late=is_late)
            miss = unreleased or self._entries.explain(pending, found)
            if is_gated:
                return Outcome(CompileCounts(refusals=1), miss)
            made, spent = self._compile(pending)
            if made and (first := self._entries.save(pending, made)):
                pending.load(first.files)
        counts = CompileCounts(compiles=1, unanswered=+miss.is_unanswered, milliseconds_spent=spent)
        return Outcome(counts, miss, is_late=is_late)

    def _use(self, pending: Pending, found: Artifact | Miss) -> CompileCounts | None:
        """Load what was found, and return the counts of the hit."""
        if isinstance(found, Miss):
            return None
        if not isinstance(pending, Result) and _RANDOM.random() < self._settings.verify:
            return self._verify(pending, found)
        with tolerating("load a cache entry"):
            pending.load(found.files)
            return CompileCounts(traced_hits=1, milliseconds_saved=round(found.seconds * 1000))
        return None

    def _verify(self, pending: Pending, found: Artifact) -> CompileCounts:
        made, spent = self._compile(pending)
        if is_wrong := bool(made and pending.contradicts(found.files, made.files)):
            message = "%s: the stored code of %s differs from a new compile, which is used instead."
            log(JIT, ERROR, message, JIT, pending.kernel)
        if made and is_wrong:
            self._entries.save(pending, made)
        return CompileCounts(traced_hits=1, mismatches=int(is_wrong), milliseconds_spent=spent)

    def _compile(self, pending: Pending) -> tuple[Artifact | None, int]:
        """Also return the milliseconds that this took, less those of the compiles inside it."""
        started, before = time.perf_counter(), _spent.milliseconds
        files = pending.compile()
        started = getattr(pending, "started", started)  # An adapter may have begun by itself.
        milliseconds, inner = round((time.perf_counter() - started) * 1000), _spent.milliseconds
        _spent.milliseconds = before + milliseconds
        made = Artifact(files, milliseconds / 1000) if files else None
        return made, milliseconds - inner + before

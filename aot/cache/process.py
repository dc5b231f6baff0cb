"""The cache of one process: hand each compile to the look-up, and record and count its outcome."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from aot.base import background
from aot.base.logs import INFO, JIT, WARNING, log, tolerating, warn_once
from aot.cache import RUN_VARIABLE, check_in, report, tell_run
from aot.cache.lookup import Lookup, Outcome
from aot.cache.settings import Settings
from aot.cache.toolchains import Miss
from aot.compilers.interface import Compiler, Pending, Result, compiler_named
from aot.errors import AotError, MissError, StoreError, UsageError
from aot.formats.record import Note, Record, RecordedCompile, pack_unit
from aot.metrics.counters import CompileCounts
from aot.store import record_files

_EXIT_SECONDS = 30
# A pool kills its workers as soon as it has their results, so they give uploads a head start.
_WORKER_WAIT_SECONDS = 1.0
# A write to a pipe is whole only up to 4 KiB.
_LONGEST_NOTE = 300


class _UnansweredMiss(MissError, StoreError):
    """A kernel may not be compiled, and the cache or the release could not be asked for it."""


class ProcessCache:
    def __init__(self, settings: Settings) -> None:
        self.is_quiet = False
        self._intercepted: set[str] = set()
        self._untold = report.empty()  # what `aot run` has not heard of
        os.register_at_fork(after_in_child=lambda: self._untold.update(report.empty()))
        background.at_exit(self._leave)
        self._configure(settings)

    def _configure(self, settings: Settings) -> None:
        self.settings, self._lookup = settings, Lookup(settings)
        self.release = self._lookup.release
        self._recorded: set[str] = set()

    def start(self, compiler: Compiler, settings: Settings) -> None:
        """Cache a compiler's compiles, with these settings from now on."""
        if settings != self.settings:
            self._configure(settings)
        if compiler.NAME not in settings.compilers:
            return
        try:
            if compiler.NAME not in self._intercepted:
                compiler.intercept(self)
                self._intercepted.add(compiler.NAME)
            self._lookup.add(compiler)
        except Exception as error:
            if settings.record or self._lookup.is_gated(compiler.NAME):
                self._record(Record(skipped=[Note(compiler.NAME, str(error).rstrip("."))]))
                _fail(error)
            warn_once(compiler.NAME, f"the cache is off, and kernels compile as usual: {error}")

    def may_compile(self, compiler: str) -> bool:
        return not self._lookup.is_gated(compiler)

    def serve(self, pending: Pending) -> bool:
        if pending.compiler not in self._intercepted.intersection(self.settings.compilers):
            pending.compile()
            return True
        try:
            key = self._lookup.key(pending)
        except AotError as error:
            if is_real := self.bypass(pending.compiler, pending.kernel, str(error).rstrip(".")):
                pending.compile()
            return is_real
        is_new = self.settings.record and key not in self._recorded
        # A compiler that is a program may be running already, so this is done meanwhile.
        record = self._describe(pending) if is_new and not isinstance(pending, Result) else None
        outcome = self._lookup.run(pending)  # A compile that fails is left out of the record.
        is_reported = outcome.is_late and os.environ.get("AOT_METRICS_URL")
        is_left_out = self._lookup.is_left_out(pending)
        if isinstance(pending, Result) and (outcome.counts.refusals or is_left_out):
            is_new = is_reported = False  # There is no result to record.
        record = record or (self._describe(pending) if is_new or is_reported else Record())
        if is_new:
            self._record(record)
            self._recorded.add(key)
        self._count(pending, outcome, key, record)
        if outcome.miss and outcome.counts.refusals:
            raise self._refusal(pending.kernel, outcome.miss)
        return not is_left_out or bool(outcome.counts.tuning_hits)

    def bypass(self, compiler: str, kernel: str, reason: str) -> bool:
        if compiler not in self.settings.compilers:
            return True
        self._record(Record(skipped=[Note(kernel, reason)]))
        if self._lookup.is_gated(compiler):
            self._add(compiler, kernel, CompileCounts(refusals=1), misses=reason)
            raise MissError(
                f"{kernel} cannot be cached, and `--on-miss error` forbids compiling it: {reason}. "
                "Change that, or run with `--on-miss warn`."
            )
        self._add(compiler, kernel, CompileCounts(bypasses=1), bypassed=reason)
        return not self.settings.arch

    def failed(self, kernel: str, error: BaseException) -> None:
        # With no GPU the stand-in may be the cause, and a GPU would then have gone on to compile.
        if not self.settings.arch or isinstance(error, MissError):
            return
        log(JIT, WARNING, "%s: %s failed to compile: %s", JIT, kernel, str(error)[-2000:])
        # The error's text may hold run-time values, so it is not stored.
        reason = f"it failed to compile, with {type(error).__name__}"
        self._record(Record(skipped=[Note(kernel, reason)]))
        if self.settings.on_miss == "error":
            tell_run(json.dumps({"failures": [f"{kernel[:_LONGEST_NOTE]}: {reason}."]}))

    def _refusal(self, kernel: str, miss: Miss) -> MissError:
        if miss.is_unanswered:
            return _UnansweredMiss(
                f"{kernel} could not be looked up, and `--on-miss error` forbids compiling it: "
                f"{miss.reason}."
            )
        if release := self.settings.release:
            return MissError(
                f"{kernel} is not in the release {release[:12]}: {miss.reason}. "
                "Record it with `aot run --record` or `aot misses --record`, and build again."
            )
        return MissError(
            f"{kernel} is not in the cache: {miss.reason}. "
            "Run once with `--on-miss compile` and a store that can be written."
        )

    def _describe(self, pending: Pending) -> Record:
        toolchains = self._lookup.toolchains
        try:
            one = RecordedCompile(
                toolchains.key(pending, portable=True),
                *(pending.compiler, pending.kernel, pending.arch),
                toolchains.fields(pending.compiler, portable=True)["platform"],
                pack_unit(pending.unit()),
                [toolchains.fields(pending.compiler, portable=False)],
                toolchains.inputs(pending, portable=True),
            )
        except Exception as error:
            return Record(skipped=[Note(pending.kernel, str(error))])
        return Record([one], compilers=[pending.compiler])

    def _record(self, record: Record) -> None:
        if not self.settings.record:
            return
        for kernel, reason in record.skipped:
            log(JIT, WARNING, "%s: %s cannot be recorded: %s", JIT, kernel, reason)
        if RUN_VARIABLE in os.environ and not os.path.exists(path := self.settings.record):
            _fail(
                UsageError(f"this machine lacks {path}. Record in a folder that all ranks share.")
            )
        try:
            watched = list(self.settings.compilers)
            record_files.append(
                self.settings.record, Record(record.compiles, record.skipped, watched)
            )
        except UsageError as error:
            _fail(UsageError(f"{error} The record is incomplete, so remove it and record again."))

    def _count(self, pending: Pending, outcome: Outcome, key: str, record: Record) -> None:
        counts, miss = outcome.counts, outcome.miss
        if counts.hits or counts.tuning_hits:
            log(JIT, INFO, "hit: %s", pending.kernel)
        elif miss and not counts.refusals:
            level = WARNING if self.settings.on_miss == "warn" else INFO
            log(JIT, level, "%s: compiling %s: %s", JIT, pending.kernel, miss.reason)
        notes = {"misses": miss.reason} if miss and not (counts.hits or counts.tuning_hits) else {}
        self._add(pending.compiler, pending.kernel, counts, outcome.is_late, **notes)
        release, url = self._lookup.release, os.environ.get("AOT_METRICS_URL")
        if url and release and (outcome.is_late or outcome.is_released):
            from aot.metrics import reporter

            why = miss.reason if miss else ""
            late = record.encode().decode() if outcome.is_late else ""
            fields = key, pending.kernel, release.digest, why, late, pending.compiler
            reporter.count_request(url, *fields, is_late=outcome.is_late)
        if counts.compiles and background.is_worker():
            background.WRITES.wait(_WORKER_WAIT_SECONDS)

    def _add(
        self,
        compiler: str,
        kernel: str,
        counts: CompileCounts,
        is_late: bool = False,
        **reasons: str,
    ) -> None:
        if not any(counts):
            return

        def part(longest: int | None) -> report.Report:
            notes = {k: [Note(kernel[:longest], v[:longest])._asdict()] for k, v in reasons.items()}
            return report.of_compile(compiler, counts, **notes)

        self.tell(part)
        if url := os.environ.get("AOT_METRICS_URL"):
            from aot.metrics import reporter

            reporter.count_compile(url, compiler, kernel, counts)
            for why in () if is_late else reasons.values():
                reporter.count_reason(url, compiler, kernel, why)

    def tell(self, part: Callable[[int | None], report.Report]) -> None:
        """Add to every report. `part` gets the most characters that a text may have."""
        report.add_to_process(part(None))
        if not tell_run(json.dumps(part(_LONGEST_NOTE))):
            report.add(self._untold, part(None))
        if path := self.settings.report:
            with tolerating(f"add to the report {path}"):
                report.add_to_file(path, part(None))

    def _leave(self) -> None:
        if not background.WRITES.flush(_EXIT_SECONDS):
            warn_once(
                "exit", f"uploads did not finish in {_EXIT_SECONDS} s. A later run repeats them."
            )
        untold, self._untold = self._untold, report.empty()
        for line in report.summary(untold) if not self.is_quiet else ():
            print(line, file=sys.stderr)


_cache: ProcessCache | None = None


def start(name: str) -> ProcessCache:
    """Turn the cache on for a compiler that has been imported, or give it new settings."""
    cache, settings = _configured()
    cache.start(compiler_named(name), settings)
    return cache


def run_program(name: str) -> None:
    """Stand in for a compiler that is a program. This is the whole of a wrapper's process."""
    check_in()
    compiler: Any = compiler_named(name)
    try:
        (cache := start(name)).is_quiet = True  # The program's messages are the compiler's own.
        compiler.run(cache, sys.argv[1:])
    except AotError as error:
        raise SystemExit(f"{JIT}: error: {error}") from None
    except SystemExit as stop:
        if stop.code and (sources := [word for word in sys.argv[2:] if word.endswith(".cu")]):
            cache.failed(os.path.basename(sources[0]), ChildProcessError(f"status {stop.code}"))
        raise


def use_graph_cache(name: str, module: Any) -> None:
    """Note what a library's own cache depends on, or put back that of the release."""
    from aot.cache import graph_caches

    cache, settings = _configured()
    with tolerating(f"use {name}'s cache"):
        if settings.record:
            graph_caches.note_pin(name)
        elif cache.release and (why := graph_caches.restore(name, module, cache.release)):
            warn_once(name, f"the release's copy of {name}'s cache is not used: {why}.")
            cache.tell(
                lambda longest: {"unused_caches": [{"library": name, "reason": why[:longest]}]}
            )


def _configured() -> tuple[ProcessCache, Settings]:
    global _cache
    try:
        settings = Settings.read()
        _cache = _cache or ProcessCache(settings)
    except UsageError as error:
        _fail(error)
    return _cache, settings


def _fail(error: Exception) -> NoReturn:
    """Raise `error`, and make `aot run` fail even if the program catches it."""
    tell_run(json.dumps({"failures": [str(error)[: 2 * _LONGEST_NOTE]]}))
    raise error

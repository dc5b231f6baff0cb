"""Serve one compile: by its direct key, by its traced key, or by running the compiler."""

import contextlib
import logging
import random
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from aot.compiler.driver.dsl import hooks
from aot.errors import StoreError
from aot.jit import MissError, explain, keys
from aot.jit.background import Task
from aot.jit.direct import DirectLookup
from aot.jit.entries import Code, Compile, History, Trace
from aot.jit.log import logger, tolerating, warn_once
from aot.jit.settings import Settings
from aot.jit.statistics import Counts, Note
from aot.jit.tiers import Failures, Tiers
from aot.model.digests import digest_json
from aot.model.record import Record

if TYPE_CHECKING:
    from aot.jit.deployment import Deployment

# The program's own random numbers must not depend on the cache.
_RANDOM = random.SystemRandom()


class _Unanswered(MissError, StoreError):
    """A kernel may not be compiled, and the cache or the release could not be asked for it."""


class Request:
    """The `hooks.Steps` of one call. Afterwards, `counts` says what became of it."""

    def __init__(
        self,
        call: hooks.Call,
        settings: Settings,
        tiers: Tiers,
        toolchain: Task[dict[str, str]],
        deployment: "Deployment | None" = None,
    ) -> None:
        self._deployment = deployment
        self._record: Record | None = None  # of this compile, if it is recorded or late
        self._why_late = ""  # why the release does not serve it
        self._why_unserved = ""  # why the release could not be asked for it
        self._release_key = ""  # if the release was asked for it
        self._call, self._settings, self._tiers, self._toolchain = call, settings, tiers, toolchain
        self.counts = Counts()
        self._started = time.perf_counter()
        self._why_uncacheable, self._why_traced = call.why_uncacheable(), call.why_traced()
        self._direct: DirectLookup | None = None
        self._stored: Trace | None = None  # an earlier trace with the same inputs
        self._is_traced = False
        self._recorded: Trace | None = None
        self._refusal: MissError | None = None
        self._failures = Failures()  # of the last search for its code

    def run(self) -> Any:
        """Return what the DSL would for the call."""
        try:
            compiled = self._run()
        except hooks.Interruption as interruption:
            self._keep_record()
            raise self._refusal or interruption from None
        self._keep_record()  # A compile that failed is left out, as it would fail a build.
        return compiled

    def _run(self) -> Any:
        if self._why_uncacheable and self._call.compile_only:
            self._count_bypass(self._why_uncacheable)
            return self._call.run(None)
        if not self._why_traced:
            with tolerating("look up a direct key"), hooks.shared_context():
                direct = DirectLookup(self._call, self._toolchain.result(), self._tiers)
                self._stored, self._direct = direct.find(), direct
        if self._direct and self._stored:
            if self._settings.record:
                self._why_traced = "it was being recorded"
            elif _RANDOM.random() < self._settings.verify:
                self._why_traced = "its direct entry was being verified"
            else:
                with contextlib.suppress(hooks.Interruption):
                    compiled = self._call.resume(self, self._stored.state)
                    self._direct.skip(self._stored)
                    return compiled
                self._stored, self._why_traced = None, "its direct entry led to no code"
        self._is_traced = True
        return self._call.run(self)

    def trace(self, run: Callable[[], None]) -> None:
        if self._direct and not self._stored:
            self._direct.record(run)
        else:
            run()

    def lower(self, job: hooks.Job) -> None:
        if self._why_uncacheable:
            return self._count_bypass(self._why_uncacheable)
        inputs = None
        with tolerating("compute a traced key"):
            inputs = keys.traced_inputs(job, self._ir_digest(job), self._toolchain.result())
        key = digest_json(inputs)
        if not (inputs and (self._deploy(job, inputs) or self._load(job, key))):
            if not self._is_traced:
                raise hooks.Interruption  # There is no IR to compile, so `run` traces after all.
            if not inputs:
                return self._count_bypass("its traced key cannot be computed")
            with self._tiers.compiling(key):
                # Another process may have compiled it while this one waited.
                if not self._load(job, key):
                    self._compile(job, key, inputs)
        if self._direct and self._recorded:
            with tolerating("save a cache entry"):
                self._direct.save(self._recorded)
        return None

    def cannot_link(self, error: Exception) -> None:
        warn_once("link", f"cannot load an object, so the DSL generates it again: {error}")

    def _ir_digest(self, job: hooks.Job) -> str:
        if self._stored and not self._is_traced:
            return self._stored.ir
        ir = job.ir_digest()
        if self._direct and not self._stored:
            with tolerating("record a trace"):
                self._recorded = self._direct.recorded(job, ir)
        elif self._direct and self._stored and self._stored.ir != ir:
            self.counts.mismatches += 1
            logger.error(
                "aot.jit: the direct entry of %s is wrong, and has been dropped: its trace depends "
                "on something that the cache does not see. This process uses the new trace.",
                self._call.kernel,
            )
            self._direct.refute(self._stored)
            if self._tiers.release:
                self._tiers.release.refute(self._direct.key)
        return ir

    def _deploy(self, job: hooks.Job, traced: dict[str, str]) -> bool:
        """Describe the job for the record, and return whether the release served it."""
        if not (deployment := self._deployment):
            return False
        release, is_served, key = deployment.release, False, ""
        with tolerating("serve a release"):
            traced = deployment.release_inputs(traced)
            key = digest_json(traced)
            if lowered := release and release.code(key):
                job.load(lowered)
                is_served = True
        is_late = bool(release) and not is_served and not self._call.is_probe
        if release and is_late and (cause := release.failure(key)):
            self._why_unserved, is_late = cause, False
        if is_late and not self._is_traced:
            raise hooks.Interruption  # Its record needs the IR.
        if is_late or self._settings.record:
            self._why_late = "the reason is not known" * is_late
            self._record = Record(skipped=[[self._call.kernel, "describing it failed"]])
            with tolerating("record a compile"):
                known = self._described() | traced
                compiler, direct = self._toolchain.result(), self._direct_entry()
                self._record = deployment.describe(self._call, job, key, compiler, known, direct)
                if release and is_late:
                    self._why_late = release.why_absent(key, self._call.kernel, known)
        if release and not self._call.is_probe:
            self._release_key = "" if self._why_unserved else key
            if is_served:
                self._count_hit(0)
            elif self._settings.on_miss == "error":  # The cache may not hide what a new node lacks.
                self._count_miss(self._why_unserved or self._why_late, bool(self._why_unserved))
        return is_served

    def _described(self) -> dict[str, str]:
        arguments = self._direct.described if self._direct else None
        return explain.describe(self._call, arguments, self._recorded or self._stored)

    def _direct_entry(self) -> tuple[str, Trace] | None:
        if not self._direct or not (trace := self._recorded or self._stored):
            return None
        return self._direct.key, replace(trace, refuted=bool(self.counts.mismatches))

    def _keep_record(self) -> None:
        if self._deployment and self._record:
            self._deployment.record(self._record)
        if self._deployment and (key := self._release_key):
            self._deployment.report(key, self._call.kernel, self._why_late, self._record)

    def _load(self, job: hooks.Job, key: str) -> bool:
        self._failures = Failures()
        with tolerating("load a cache entry"):
            for code in self._tiers.find(Code, key, self._failures):
                job.load(code.lowered)
                if not self._call.is_probe:
                    self._count_hit(code.seconds)
                return True
        return False

    def _compile(self, job: hooks.Job, key: str, inputs: dict[str, str]) -> None:
        kernel, this = digest_json(self._call.kernel), None
        if self._call.is_probe:
            self.counts.probe_compiles += 1
        else:
            reason = "the reason is not known"
            with tolerating("explain a miss"):
                this = Compile(key, self._described() | inputs)
                reason = explain.difference(this, self._tiers.find(History, kernel))
            reason = explain.LOST if self._failures.damaged else reason
            unanswered = self._why_unserved or ("" if self._why_late else self._failures.unanswered)
            self._count_miss(unanswered or self._why_late or reason, bool(unanswered))
        started = time.perf_counter()
        job.compile()
        with tolerating("save a cache entry"):
            self._tiers.save(key, Code(job.export(), round(time.perf_counter() - started, 3)))
            if this:
                self._tiers.save(kernel, History([this]))

    def _count_hit(self, saved: float) -> None:
        kernel = self._call.kernel
        if self._stored and not self._is_traced:
            self.counts.direct_hits += 1
            saved += self._stored.seconds - (time.perf_counter() - self._started)
            logger.info("direct hit: %s", kernel)
        else:
            reason = self._why_traced or (self._direct and self._direct.reason) or "it has no key"
            self.counts.add(Counts(traced_hits=1, traced=[Note(kernel, reason)]))
            logger.info("traced hit: %s: %s", kernel, reason)
        self.counts.seconds_saved += max(saved, 0)

    def _count_miss(self, reason: str, is_unanswered: bool) -> None:
        kernel, on_miss = self._call.kernel, self._settings.on_miss
        self.counts.misses.append(Note(kernel, reason))
        if on_miss == "error" and is_unanswered:
            self._refusal = _Unanswered(
                f"{kernel} could not be looked up, and `--on-miss error` forbids compiling it: "
                f"{reason}."
            )
            raise hooks.Interruption
        if on_miss == "error" and self._settings.release:
            self._refusal = MissError(
                f"{kernel} is not in the release {self._settings.release[:12]}: {reason}. "
                "Record it with `aot run --record` or `aot misses --record`, and build again."
            )
            raise hooks.Interruption
        if on_miss == "error":
            self._refusal = MissError(
                f"{kernel} is not in the cache: {reason}. "
                "Run once with `--on-miss compile` and a store that can be written."
            )
            raise hooks.Interruption
        self.counts.compiles += 1
        self.counts.unanswered += is_unanswered
        level = logging.WARNING if on_miss == "warn" else logging.INFO
        logger.log(level, "aot.jit: compiling %s: %s", kernel, reason)

    def _count_bypass(self, reason: str) -> None:
        if self._settings.release and self._settings.on_miss == "error" and not self._call.is_probe:
            self.counts.misses.append(Note(self._call.kernel, reason))
            self._refusal = MissError(
                f"no release can hold {self._call.kernel}: {reason}. "
                "Change that, or run with `--on-miss warn`."
            )
            raise hooks.Interruption
        self.counts.add(Counts.of_bypass(self._call.kernel, reason))

"""The direct key, which finds the IR's digest of an earlier trace without tracing again."""

import time
import types
from collections.abc import Callable
from dataclasses import replace

from aot.compiler.driver.dsl import hooks
from aot.compiler.driver.dsl.hooks import names as dsl
from aot.jit import deferred, inputs, keys, patches
from aot.jit.entries import Trace, Traces
from aot.jit.log import logger
from aot.jit.origins import Origin
from aot.jit.recorder import Recorder
from aot.jit.tiers import Failures, Tiers
from aot.jit.values import Fingerprinter
from aot.model.digests import digest_json


class DirectLookup:
    """One call's use of its direct key: find an equal trace, or record this one."""

    def __init__(self, call: hooks.Call, toolchain: object, tiers: Tiers) -> None:
        self._call, self._tiers = call, tiers
        self._values, self._patches = Fingerprinter(), patches.foreign()
        self.described = keys.call_inputs(call, self._patches, self._values)
        self.key = digest_json([list(self.described.items()), toolchain, keys.DIRECT_RULES])
        self._recorder: Recorder | None = None
        self._seconds = 0.0
        # Why there is no direct hit.
        self.reason = next(iter(self._values.obstacles), "no trace with these arguments is stored")
        self._usable = not self._values.obstacles

    def find(self) -> Trace | None:
        """A stored trace whose inputs all have the values that they had then."""
        fresh, failures = True, Failures()
        for entry in self._tiers.find(Traces, self.key, failures) if self._usable else ():
            for trace in entry.traces:
                if not fresh:
                    self._values = Fingerprinter()
                    keys.call_inputs(self._call, self._patches, self._values)
                fresh = False
                if difference := self._first_difference(trace):
                    self.reason = difference
                elif trace.refuted:
                    self.reason, self._usable = "its direct entry was found to be wrong", False
                    return None
                else:
                    return trace
        self.reason = failures.unanswered or self.reason
        return None

    def _first_difference(self, trace: Trace) -> str | None:
        reader = inputs.Reader(self._values)
        for what, expected in trace.inputs:
            try:
                if reader.read(what) != expected:
                    return f"{inputs.label(what)} differs"
            except ImportError:
                return f"{inputs.label(what)} is missing"
        return next(iter(self._values.obstacles), None)

    def skip(self, trace: Trace) -> None:
        """Leave behind what the trace would have."""
        for place, symbol in trace.symbols.items():
            dsl.set_kernel_symbol(self._values.parts[int(place)].value, symbol)
        if trace.written:
            deferred.watch(self._call.kernel_object, trace.written, self._call.tracer())

    def record(self, run: Callable[[], None]) -> None:
        """Run the trace, and note what it reads."""
        if not self._usable:
            return run()
        self._values = Fingerprinter(track_changes=True)
        keys.call_inputs(self._call, self._patches, self._values)
        self._recorder = Recorder(self._values, may_query_device=self._call.is_probe)
        # A function is rewritten once, so a patched preprocessor may have run before this trace.
        for name, patch in self._patches.items():
            if name.startswith(dsl.PREPROCESSOR_MODULE) and type(patch) is types.FunctionType:
                self._recorder.assume_ran(patch, Origin.INSTALLED)
        started = time.perf_counter()
        self._recorder.record(run)
        self._seconds = round(time.perf_counter() - started, 3)
        return None

    def recorded(self, job: hooks.Job, ir: str) -> Trace | None:
        """What `record` saw. None, with a new `reason`, if it does not tell the whole story."""
        if self._recorder is None:
            return None
        obstacles, state = self._values.obstacles, job.trace_state()
        if patches.foreign() != self._patches:
            obstacles.append("the trace patched the DSL")
        written = [] if obstacles else self._recorder.finish(self._call.kernel_object)
        if state is None:
            obstacles.append("the trace links a library, or sets attributes of a GPU function")
        if obstacles or state is None:
            self.reason = obstacles[0]
            logger.debug("no direct key for %s: %s", self._call.kernel, "; ".join(obstacles))
            return None
        symbols = {
            str(place): symbol
            for place, part in enumerate(self._values.parts)
            if type(part.value) is types.FunctionType
            and (symbol := dsl.kernel_symbol(part.value)) in state["kernels"]
        }
        read = list(self._recorder.inputs.items())
        return Trace(read, ir, state, symbols, written, self._seconds)

    def save(self, trace: Trace) -> None:
        self._tiers.save(self.key, Traces([trace]))

    def refute(self, trace: Trace) -> None:
        """Keep this entry from being used, or recorded, again."""
        self.save(replace(trace, refuted=True))

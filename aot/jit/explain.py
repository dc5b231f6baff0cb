"""Say why a compile missed, by comparing its inputs with the nearest earlier compile's."""

from collections.abc import Iterable

from aot.compiler.driver.dsl import hooks
from aot.jit import inputs, keys, nearest, patches
from aot.jit.entries import Compile, History, Trace
from aot.jit.origins import Origin
from aot.jit.recorder import Recorder
from aot.jit.values import Fingerprinter

LOST = "it was compiled before, and its entry has been removed or damaged"


def describe(
    call: hooks.Call, arguments: dict[str, str] | None, trace: Trace | None
) -> dict[str, str]:
    """Return a traced call's inputs by name.

    `arguments` is its `keys.call_inputs`, if they were taken before the trace. With no recorded
    `trace`, the rest is what the entry function and the user's own code could read.
    """
    if arguments and trace:
        read = trace.inputs
    else:
        values = Fingerprinter()
        after_trace = keys.call_inputs(call, patches.foreign(), values)
        recorder = Recorder(values)
        recorder.assume_ran(call.function, Origin.USER)
        arguments, read = arguments or after_trace, list(recorder.inputs.items())
    return arguments | {inputs.label(what): text for what, text in read}


def difference(this: Compile, histories: Iterable[History]) -> str:
    """Return what tells `this` from the most similar compile in `histories`."""
    candidates = [one for history in histories for one in history.compiles]
    if any(one.traced_key == this.traced_key for one in candidates):
        return LOST
    if not candidates:
        return "no earlier compile of this kernel is in the cache"
    return nearest.difference(this.inputs, [one.inputs for one in candidates])

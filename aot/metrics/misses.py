"""Turn a call that nothing served into the pattern that it is counted under."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from aot.metrics.calls import Call, Pattern, stand_ins
from aot.metrics.report import LIMITS, Activity
from aot.model.description import LibraryVariant
from aot.model.dtypes import find_dtype
from aot.model.kernel import Kernel
from aot.model.labels import Label, find_label, spell
from aot.model.matching import TensorInfo
from aot.model.signature_sets import diagnose

_MAX_TEXT, _MAX_LABELS = 128, 16


def of_call(
    pattern: Pattern, kernel: Kernel, args: Sequence[Any] | None, nearest: LibraryVariant | None
) -> tuple[Pattern, Call | None]:
    """Complete `pattern` with why the call missed. `args` is None if they had no one device."""
    if args is None:
        return replace(pattern, fields=["device"], mistake=True), None
    call = stand_ins(args, nearest.signature if nearest else None)
    if nearest:
        found = diagnose(kernel, nearest.signature, args)
        pattern = replace(pattern, variant=nearest.labels, superset=found.superset)
        fields, mistake, wanted = found.fields, found.mistake, found.wanted
    else:
        # With no variant to go by, dtypes keep a rare kind of call from being crowded out.
        pairs = zip(kernel.args, call, strict=False)
        wanted = {f"{name}.dtype": a.dtype for name, a in pairs if isinstance(a, TensorInfo)}
        mistake = len(call) != len(kernel.args)
        fields = ["arch", *["args"] * mistake]
    return replace(pattern, fields=fields, mistake=mistake, wanted=wanted), call


def of_lookup(
    release: str, name: object, kernel: Kernel | None, given: Mapping[str, Any]
) -> Pattern:
    """Return the pattern of a call of `get` that named an unknown kernel or unknown labels."""
    asked = {axis[:_MAX_TEXT]: _label(given[axis]) for axis in sorted(given)[:_MAX_LABELS]}
    fields, mistake = ["kernel"], not isinstance(name, str)
    if kernel:
        wrong = [axis for axis in asked if axis not in kernel.axes]
        wrong += [axis for axis in kernel.selectors if axis not in asked]
        lacking = [a for a in asked if find_label(kernel.axes.get(a, []), asked[a]) is None]
        fields, mistake = wrong or lacking, bool(wrong)
    return Pattern(release, spell(_label(name)), None, asked, fields=fields, mistake=mistake)


def added(before: Activity | None, pattern: Pattern, call: Call | None) -> Activity:
    """Return a pattern's misses so far, with one more."""
    before = before or Activity(pattern, 0)
    calls = before.calls if call is None or call in before.calls else [*before.calls, call]
    partial = before.partial or len(calls) > LIMITS.calls
    return Activity(pattern, before.count + 1, calls[: LIMITS.calls], partial)


def _label(value: object) -> Label:
    """A label that is safe to record. An unknown object's text could hold the caller's data."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value) if int(value).bit_length() <= 64 else "<int>"
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, list | tuple) and all(isinstance(v, int | str) for v in value):
        return spell(value[:_MAX_LABELS])[:_MAX_TEXT]
    if isinstance(value, str):
        return find_dtype(value, expected=False) or value[:_MAX_TEXT]
    if isinstance(value, type) or "dtype" in type(value).__name__.lower():
        name = value.__name__ if isinstance(value, type) else str(value)
        return find_dtype(name) or name[:_MAX_TEXT]
    return f"<{type(value).__name__}>"

"""The comparisons, their targets, and what a run's samples make of them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

from benchmarks.peers.running import VARIANT_COUNTS, Samples


@dataclass(frozen=True)
class Row:
    """Its ratio is the peer's cost over ours, so more is better throughout."""

    section: str
    measure: str
    ours: str
    peer: str
    beside: str
    target: float | None  # None for a row that only informs

    def run(self, results: Mapping[str, Any]) -> Mapping[str, Any] | None:
        """The newest run of its section that has both sides. No ratio spans two runs."""
        newest = results.get(self.section, {})
        runs = [newest, *newest.get("earlier", ())]
        return next((run for run in runs if {self.ours, self.peer} <= _sides(run).keys()), None)

    def samples(self, results: Mapping[str, Any]) -> tuple[list[float], list[float]] | None:
        sides = _sides(self.run(results) or {})
        return (sides[self.ours], sides[self.peer]) if sides else None

    def is_met(self, ratio: float) -> bool:
        return self.target is None or ratio >= self.target

    def ratio(self, results: Mapping[str, Any]) -> float | None:
        found = self.samples(results)
        return found and median(found[1]) / median(found[0])


def _sides(run: Mapping[str, Any]) -> Samples:
    sides: Samples = run.get("samples", {})
    if "cold" not in sides:
        return sides
    return sides | {"1% of cold": [cold / 100 for cold in sides["cold"]]}


def merged(published: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """Put `new`'s runs in place of `published`'s, and keep those that a row still needs."""
    results = dict(published)
    for name, run in new.items():
        if "samples" in run:
            before = dict(published.get(name, {}))
            results[name] = run | {"earlier": [before, *before.pop("earlier", ())]}
            needed = [row.run(results) for row in rows(results) if row.section == name]
            earlier = [one for one in results[name]["earlier"] if one in needed]
            results[name] = run | {"earlier": earlier} if earlier else run
    return results


def rows(results: Mapping[str, Any]) -> Iterator[Row]:
    inside, step = "Drop-in: in `cute.compile`", "Drop-in: first step"
    whole = "Drop-in: imports and first step"
    for measure, part, ours, peer, beside, target in (
        (inside, "compile", "warm store", "JIT", "DSL JIT", 50),
        (step, "step", "cold", "JIT", "DSL JIT", 1 / 1.15),
        (step, "step", "warm store", "JIT", "DSL JIT", None),
        (step, "step", "warm store", "their caches", "Their disk caches", 1),
        (whole, "imports and step", "warm store", "JIT", "DSL JIT", None),
        (whole, "imports and step", "warm store", "their caches", "Their disk caches", None),
    ):
        yield Row(
            "drop_in", f"{measure}, {ours}", f"{ours}: {part}", f"{peer}: {part}", beside, target
        )
    for source in ("cache", "release"):
        for part, target in (("", 1 / 1.3), (", to exit", None)):
            sides = f"{source}, empty disk{part}", f"{source}, warm disk{part}"
            measure = f"500 drop-in kernels from a {source} in S3{part}"
            yield Row("drop_in_s3", measure, *sides, "A warm disk", target)
    for way in ("TVM-FFI", "ctypes"):
        measure = f"Drop-in: launch, {way}"
        yield Row("drop_in_launch", measure, f"hit, {way}", f"JIT, {way}", "DSL JIT", 1 / 1.05)
    for measure, part in (("start to first step", "start"), ("first step", "step")):
        for peer, beside in (("JIT", "DSL JIT"), ("their caches", "Their disk caches")):
            sides = f"release: {part}", f"{peer}: {part}"
            yield Row("serving", f"Transformer from a release: {measure}", *sides, beside, None)
    first = "Process start to first launch"
    yield Row("start", first, "aot", "bare tvm-ffi", "`tvm_ffi.load_module`", 1 / 1.3)
    yield Row("start", first, "aot", "JIT, cold", "DSL JIT, cold", None)
    yield Row("start", first, "aot", "JIT, warm", "DSL JIT, warm", None)
    yield Row("reporting", f"{first}, reporting on", "on", "off", "Reporting off", 1 / 1.1)
    yield Row("start", "Memory added", "aot: memory", "JIT, warm: memory", "DSL JIT, warm", 20)
    first = "First launch after `import torch`"
    yield Row("start_with_torch", first, "aot", "torch.compile", "`torch.compile`, warm", 50)
    yield Row("start_with_torch", first, "aot", "Triton", "Triton, warm", 10)
    ready = "64 library variants"
    yield Row("libraries", f"{ready}, cold", "aot, cold", "their JIT", "Their own JIT", 100)
    yield Row("libraries", f"{ready}, warm", "aot, warm", "their caches", "Their disk caches", 10)
    for peer, beside, target in (
        ("raw export", "The raw export", 1 / 1.05),
        ("torch.add", "`torch.add(out=)`", 1),
        ("Triton", "Triton", 2.5),
    ):
        for count in VARIANT_COUNTS:
            yield Row("launch", f"Launch, 1 of {count:,}", f"aot, {count}", peer, beside, target)
    for name, way, target in (("operator", "writing", 2), ("functional", "allocating", 2.5)):
        ours = f"aot.torch.{name}"
        yield Row("launch", f"`{ours}`", ours, f"custom_op, {way}", "`custom_op`", target)
    cold = "Cold build, 2 cores"
    yield Row("build", cold, "cold", "process per variant", "A process per variant", None)
    yield Row("build", cold, "cold", "looping process", "One looping process", 1.6)
    yield Row("scaling", "Cold build, 16 cores", "16 cores", "one core", "One core", 14)
    yield Row("build", "Build, unchanged", "unchanged", "1% of cold", "1% of cold", 1)
    yield Row("build", "Build, one added", "one added", "unchanged", "An unchanged build", 1 / 1.6)
    sides = results.get("bandwidth", {}).get("samples", {"Pointwise and quantise: ": []})
    for case in dict.fromkeys(side.partition(": ")[0] for side in sides):
        ours = f"{case}: aot"
        yield Row("bandwidth", case, ours, f"{case}: copy", "A copy of as many bytes", 0.92)
        yield Row("bandwidth", case, ours, f"{case}: torch.compile", "`torch.compile`", 1)

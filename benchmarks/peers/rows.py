"""The comparisons, their targets, and what a run's samples make of them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

from benchmarks.peers.running import VARIANT_COUNTS, Samples

_COLD, _RESTART = ("cold", "Plain, on a new node"), ("restart", "Plain, restarted warm")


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
    return sides | {f"{seconds} s": [seconds] for seconds in (0.1, 0.3, 2) if sides}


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


def _node_rows(
    section: str, name: str, part: str, over_cold: float | None, over_restart: float | None
) -> Iterator[Row]:
    for ours, measure, (peer, beside), target in (
        ("release", "new node from a release", _COLD, over_cold),
        ("release", "new node from a release", _RESTART, over_restart),
        ("store", "new node from the store", _COLD, None),
        ("filling", "filling the store and a record", _COLD, 1 / 1.05),
    ):
        yield Row(
            section, f"{name}: {measure}", f"{ours}: {part}", f"{peer}: {part}", beside, target
        )


def rows(results: Mapping[str, Any]) -> Iterator[Row]:
    for model, most in (("dense", 1), ("hybrid", 1.3), ("hybrid-fp8", 1.3)):
        section, name = f"vllm_{model.replace('-', '_')}", f"vLLM, `{model}`"
        yield from _node_rows(section, name, "start", 5, 1 / most)
    measure = "Triton's front ends in `dense`'s start, from a release"
    yield Row("vllm_dense", measure, "release: front ends", "2 s", "2 s of CPU", 1)
    yield from _node_rows("linear_attention", "Linear attention, first step", "step", 20, None)
    for peer, beside in (_COLD, _RESTART):
        measure = "Linear attention, with imports: new node from a release"
        yield Row("linear_attention", measure, "release: start", f"{peer}: start", beside, None)
    yield from _node_rows("torch_compile", "`torch.compile`, first step", "step", None, None)
    for measure, part, ours, peer, beside, target in (
        ("in `cute.compile`", "compile", "warm store", "JIT", "DSL JIT", 6),
        ("first step", "step", "cold", "JIT", "DSL JIT", 1 / 1.15),
        ("imports and first step", "imports and step", "warm store", "JIT", "DSL JIT", None),
        (
            "imports and first step",
            "imports and step",
            "warm store",
            "their caches",
            "Their disk caches",
            None,
        ),
    ):
        name = f"QuACK and FlashAttention: {measure}, {ours}"
        yield Row("drop_in", name, f"{ours}: {part}", f"{peer}: {part}", beside, target)
    for source, target in (("cache", None), ("release", 1 / 1.1)):
        sides = f"{source}, empty disk", f"{source}, warm disk"
        yield Row(
            "drop_in_s3", f"5,000 kernels from a {source} in S3", *sides, "A warm disk", target
        )
    sides = "cache, warm disk, in hits", "a tenth, in hits"
    yield Row("drop_in_s3", "5,000 CuTe hits", *sides, "500 hits", 0.1)
    yield Row("many_triton_hits", "5,000 Triton hits", "5000", "500", "500 hits", 0.1)
    for peer, beside, target in (("compile", "Its compile", None), ("0.3 s", "0.3 s", 1)):
        yield Row("nvcc_hit", "nvcc hit on FlashInfer's `sampling.cu`", "hit", peer, beside, target)
    yield Row(
        "overhead",
        "`aot run` to the program's first line",
        "cached: first line",
        "0.1 s",
        "100 ms",
        1,
    )
    sides = "cached: import torch", "plain: import torch"
    yield Row("overhead", "`import torch` under `aot run`", *sides, "Plain", 1 / 1.01)
    for way in ("TVM-FFI", "ctypes"):
        measure = f"Drop-in: launch, {way}"
        yield Row("drop_in_launch", measure, f"hit, {way}", f"JIT, {way}", "DSL JIT", 1 / 1.05)
    for peer, beside in (("JIT", "DSL JIT"), ("their caches", "Their disk caches")):
        sides = "release: start", f"{peer}: start"
        yield Row(
            "serving", "Transformer from a release: start to first step", *sides, beside, None
        )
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
        count = max(VARIANT_COUNTS)
        yield Row("launch", f"Launch, 1 of {count:,}", f"aot, {count}", peer, beside, target)
    for name, way, target in (("operator", "writing", 2), ("functional", "allocating", None)):
        ours = f"aot.torch.{name}"
        yield Row("launch", f"`{ours}`", ours, f"custom_op, {way}", "`custom_op`", target)
    cold = "Cold build, 2 cores"
    yield Row("build", cold, "cold", "process per variant", "A process per variant", None)
    yield Row("build", cold, "cold", "looping process", "One looping process", 1.6)
    yield Row("scaling", "Cold build, 16 cores", "16 cores", "one core", "One core", None)
    yield Row("build", "Build, unchanged", "unchanged", "cold", "A cold build", None)
    yield Row("build", "Build, one added", "one added", "cold", "A cold build", None)
    yield from _bandwidth_rows(results)


def _bandwidth_rows(results: Mapping[str, Any]) -> Iterator[Row]:
    """FP8's many cases run at one speed, so only the worst beside each peer has a row."""
    sides = results.get("bandwidth", {}).get("samples", {"Pointwise and quantise: ": []})
    cases = list(dict.fromkeys(side.partition(": ")[0] for side in sides))
    for peer, beside, target in (("copy", "A copy", 0.92), ("torch.compile", "`torch.compile`", 1)):
        every = [Row("bandwidth", c, f"{c}: aot", f"{c}: {peer}", beside, target) for c in cases]
        fp8 = [row for row in every if row.measure.startswith("FP8")]
        yield from (row for row in every if row not in fp8)
        yield from sorted(fp8, key=lambda row: row.ratio(results) or 0)[:1]

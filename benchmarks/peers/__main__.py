"""Measure cute-aot beside its peers, by the methods in docs/reference/performance.md."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from aot.model.arch import HOST
from benchmarks.peers import building, drop_in, nodes, remote, report, running, serving, workloads
from benchmarks.peers.machine import ROOT, Machine, Skipped
from benchmarks.peers.rows import merged

SECTIONS = {
    section.__name__: section
    for section in (
        *(nodes.vllm_dense, nodes.vllm_hybrid, nodes.vllm_hybrid_fp8),
        *(nodes.linear_attention, nodes.torch_compile),
        *(drop_in.drop_in, remote.drop_in_s3, drop_in.drop_in_launch, serving.serving),
        *(drop_in.many_triton_hits, drop_in.nvcc_hit, drop_in.overhead),
        *(running.start, remote.reporting, running.start_with_torch, running.libraries),
        *(running.launch, running.bandwidth, building.build, building.scaling),
    )
}


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="*", choices=SECTIONS, default=list(SECTIONS), help="the sections to run")
    add("--without", nargs="+", default=[], metavar="SIDE", help="slow peers to leave out")
    add("--build-rounds", type=int, default=3, metavar="N", help="cold builds of each side (3)")
    add("--start-rounds", type=int, default=3, metavar="N", help="warm starts of each node (3)")
    add("--folder", type=Path, help="keep stores here, and reuse them (default: build afresh)")
    add("--prepare", metavar="ARCH", help="only build the stores, for a machine with no compiler")
    add("--output", type=Path, default=ROOT / ".aot/bench.json", help="where the samples go")
    add("--publish", nargs="+", type=Path, metavar="FILE", help="only put these samples in docs/")
    return parser.parse_args()


def prepare(machine: Machine) -> None:
    for count in running.VARIANT_COUNTS:
        workloads.scale(machine, count)
    workloads.raw_export(machine)
    workloads.streaming(machine)
    if machine.arch == "sm_90a":
        workloads.libraries(machine)


def measure(machine: Machine, name: str) -> dict[str, Any]:
    print(f"measuring {name}", file=sys.stderr)
    try:
        samples = SECTIONS[name](machine)
    except Skipped as reason:
        return {"skipped": str(reason)}
    return {
        "machine": machine.describe(
            machine.python if machine.arch == HOST else machine.torch_python
        ),
        "on_host": name in ("start", "reporting") and machine.arch == HOST,
        "samples": {side: [float(f"{n:.4g}") for n in all] for side, all in samples.items()},
    }


def publish(files: list[Path]) -> None:
    """Rows whose section or sides the files lack keep their published samples."""
    from benchmarks.peers.chart import draw

    page = ROOT / "docs/reference/performance.md"
    stored = page.with_suffix(".json")
    results = json.loads(stored.read_text()) if stored.exists() else {}
    for path in files:
        results = merged(results, json.loads(path.read_text()))
    lines = (
        f"{json.dumps(name)}: {json.dumps(results[name])}" for name in SECTIONS if name in results
    )
    stored.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    page.write_text(report.page_with(page.read_text(), results))
    draw(results, page.with_suffix(".svg"))


def run(args: argparse.Namespace, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    machine = Machine(folder.resolve(), args.without, args.build_rounds, args.start_rounds)
    if args.prepare:
        machine.arch = args.prepare
        return prepare(machine)
    results = {}
    args.output.parent.mkdir(parents=True, exist_ok=True)
    for name in args.only:
        results[name] = measure(machine, name)
        args.output.write_text(json.dumps(results))
    return print(report.markdown(results))


if __name__ == "__main__":
    given = options()
    if given.publish:
        publish([path.resolve(strict=True) for path in given.publish])
    else:
        with tempfile.TemporaryDirectory(prefix="aot-bench-") as temporary:
            run(given, given.folder or Path(temporary))

"""The comparison with peers: its arithmetic, its skipping, and the page that it writes."""

import json
import sys

import pytest
from projects import ROOT, run

sys.path.append(str(ROOT))
from benchmarks.peers import report
from benchmarks.peers.rows import merged, rows


def lines(results, measure):
    return [line for line in report.markdown(results).splitlines() if measure in line]


def test_the_page_shows_the_stored_samples():
    page = (ROOT / "docs/reference/performance.md").read_text()
    results = json.loads((ROOT / "docs/reference/performance.json").read_text())
    assert report.page_with(page, results) == page
    assert "skipped:" not in page


@pytest.mark.parametrize(("ours", "verdict"), [(0.05, "| 10 |"), (0.0501, "| 10, **missed** |")])
def test_a_row_that_falls_short_by_any_amount_is_marked(ours, verdict):
    samples = {"aot": [ours, ours, 9.0], "Triton": [0.1, 0.5, 0.5]}
    (line,) = lines({"start_with_torch": {"samples": samples}}, "Triton")
    assert line.endswith(verdict)


def test_only_the_slowest_case_of_fp8_has_a_row():
    times = {"FP8 a: aot": 1.0, "FP8 a: copy": 1.0, "FP8 b: aot": 2.0, "FP8 b: copy": 1.0}
    results = {"bandwidth": {"samples": {side: [one] for side, one in times.items()}}}
    (line,) = lines(results, "| A copy |")
    assert line.startswith("| FP8 b |") and "0.500" in line and "missed" in line


def test_the_mean_of_vllms_starts_needs_all_three_models():
    results = {
        f"vllm_{model}": {"samples": {"release: start": [1.0], "cold: start": [cold]}}
        for model, cold in (("dense", 2.0), ("hybrid", 4.0), ("hybrid_fp8", 8.0))
    }
    (line,) = lines(results, "geometric mean")
    assert " 4.00" in line and "missed" in line
    del results["vllm_dense"]
    assert lines(results, "geometric mean") == []


def test_a_partial_run_replaces_only_its_own_rows_and_no_ratio_spans_two_runs():
    def run(machine, **sides):
        return {"start": {"machine": {"CPU": machine}, "samples": sides}}

    def ratios(results):
        return [row.ratio(results) for row in rows(results) if row.section == "start"][:2]

    whole = run("old", **{"aot": [1.0], "bare tvm-ffi": [2.0], "JIT, cold": [8.0]})
    results = whole | {"scaling": {"samples": {"16 cores": [1.0], "one core": [15.0]}}}
    for bare in (3.0, 4.0):
        partial = run("new", **{"aot": [0.5], "bare tvm-ffi": [bare]})
        results = merged(results, partial | {"scaling": {"skipped": "fewer than 16 cores"}})
        assert ratios(results) == [2 * bare, 8.0]
    assert results["start"]["earlier"] == [whole["start"]] and "15.0" in lines(results, "16 cor")[0]
    assert merged(results, whole)["start"] == whole["start"]


@pytest.mark.full
def test_a_run_measures_what_it_can_and_names_what_it_skips(tmp_path):
    options = "--only", "start", "launch", "--without", "JIT, cold", "JIT, warm"
    command = [sys.executable, "-m", "benchmarks.peers", *options, "--output", tmp_path / "out"]
    done = run(command, cwd=ROOT, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "out").read_text())
    assert results["launch"] == {"skipped": "no GPU"}
    assert [len(results["start"]["samples"][side]) for side in ("aot", "bare tvm-ffi")] == [9, 9]
    assert "Launched on the CPU" in done.stdout and "| Triton | skipped: no GPU" in done.stdout

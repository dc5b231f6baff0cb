"""A run's results as Markdown."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import geometric_mean, median, quantiles
from typing import Any

from benchmarks.peers.rows import Row, rows

BEGIN, END = "<!-- written by make bench -->", "<!-- end -->"
MEAN_TARGET = 8


def times(ratio: float) -> str:
    return f"{ratio:,.{0 if ratio >= 100 else 1 if ratio >= 10 else 3 if ratio < 1.1 else 2}f}×"  # noqa: RUF001


def _amount(samples: list[float], is_memory: bool) -> str:
    """The median, and half the distance between the quartiles."""
    middle = median(samples)
    units = [(1e6, "MB")] if is_memory else [(1, "s"), (1e-3, "ms"), (1e-6, "µs")]
    size, unit = next((pair for pair in units if middle >= pair[0]), units[-1])
    text = (
        f"{middle / size:.{0 if middle >= 100 * size else 1 if middle >= 10 * size else 2}f} {unit}"
    )
    if len(samples) == 1:
        return f"{text}, once"
    low, _, high = quantiles(samples, method="inclusive")
    return f"{text} ±{(high - low) / 2 / middle:.0%}"


def _line(row: Row, results: Mapping[str, Any]) -> str:
    found, ratio = row.samples(results), row.ratio(results)
    target = "none" if row.target is None else f"{row.target:.3g}"
    if found is None or ratio is None:
        reason = results.get(row.section, {}).get("skipped", "a side did not run")
        cells = [f"skipped: {reason}", "", "", target]
    else:
        amounts = [_amount(samples, row.ours.endswith("memory")) for samples in found]
        verdict = "" if row.is_met(ratio) else ", **missed**"
        cells = [*amounts, times(ratio), target + verdict]
    return f"| {' | '.join([row.measure, row.beside, *cells])} |"


def markdown(results: Mapping[str, Any]) -> str:
    """A table for each machine that took part."""
    by_machine: dict[str, list[Row]] = defaultdict(list)
    for row in rows(results):
        if row.section in results:
            run = row.run(results) or results[row.section]
            machine = run.get("machine", {})
            named = (v if k in ("CPU", "GPU") else f"{k} {v}" for k, v in machine.items())
            kind = "Launched on the CPU: " if run.get("on_host") else ""
            by_machine[kind + ", ".join(named) or "Not run"].append(row)
    lines = []
    for machine, listed in by_machine.items():
        lines += [f"{machine}:", "", "| Measure | Beside | Ours | Theirs | Ratio | Target |"]
        lines += ["|---" * 6 + "|", *(_line(row, results) for row in listed), ""]
    return "\n".join([*lines, *_mean_of_vllm(results)])


def _mean_of_vllm(results: Mapping[str, Any]) -> list[str]:
    sides = "release: start", "cold: start"
    vllm = (row for row in rows(results) if row.section.startswith("vllm_"))
    ratios = [row.ratio(results) or 0 for row in vllm if (row.ours, row.peer) == sides]
    if not all(ratios):
        return []
    mean = geometric_mean(ratios)
    verdict = "" if mean >= MEAN_TARGET else ", **missed**"
    text = "The geometric mean of vLLM's starts from a release, against cold ones, is"
    return [f"{text} {times(mean)}. Its target is {MEAN_TARGET}{verdict}.", ""]


def page_with(page: str, results: Mapping[str, Any]) -> str:
    """The text of a page, with the tables between its marks replaced."""
    before, _, rest = page.partition(BEGIN)
    return f"{before}{BEGIN}\n\n{markdown(results)}\n{END}{rest.partition(END)[2]}"

"""The commands that run kernels: `aot verify` and `aot tune`."""

import os
from argparse import Namespace
from contextlib import closing
from textwrap import indent
from typing import TYPE_CHECKING

from aot.cli.command import (
    BROKER,
    JOBS,
    REF,
    TOOLCHAIN,
    Report,
    command,
    flag,
    given,
    option,
    plural,
    warn,
)
from aot.errors import UsageError
from aot.model.labels import spell_point
from aot.store import open_store, tags

if TYPE_CHECKING:
    from aot.tuning.winners import TuneResult


SETTINGS = (
    option("--seed", type=int, metavar="N", help="the seed of the random inputs (0)"),
    option("--timeout", type=float, metavar="SECONDS", help="the limit for each launch (30)"),
    flag("--fresh", "ignore cached results, and run everything again"),
)


def read_settings(args: Namespace) -> "MeasureSettings":
    from aot.measure.jobs import MeasureSettings

    return MeasureSettings(**given(args, "seed", "timeout", "fresh"))


@command(
    option("paths", nargs="*", metavar="PATH", help="a manifest or folder; omit to only measure"),
    option("--arch", action="append", default=[], help="only this architecture"),
    flag("--prepare", "only build the candidates, to time them on another machine"),
    option("--from", dest="prepared", metavar="REF", help="use these built candidates"),
    option("--tag", default="tuning", help="the candidates' tag (tuning)"),
    option("--threshold", type=float, default=0.01, metavar="F", help="the minimum gain (0.01)"),
    JOBS,
    BROKER,
    TOOLCHAIN,
    *SETTINGS,
    on_error={"release": None, "variants": 0, "tuned": 0, "untuned": 0, "failed": 0},
)
def tune(args: Namespace) -> Report:
    """Time each combination in a manifest's `tune`, and write the fastest to its tuning file."""
    from aot.build import BuildOptions
    from aot.tuning.tune import prepare, tune

    settings = read_settings(args)
    options = BuildOptions(
        args.store, args.tag, args.jobs, args.broker, args.toolchain, progress=True
    )
    if args.prepare and args.prepared:
        raise UsageError("--prepare builds candidates, and --from uses built ones. Keep one.")
    if args.prepare:
        done = prepare(args.paths, args.arch, options)
    else:
        how = {"threshold": args.threshold, "prepared": args.prepared}
        done = tune(args.paths, args.arch, options, settings, **how)
    warnings = list(dict.fromkeys(done.warnings))
    warn(warnings)

    outcomes = done.outcomes
    tuned, failed = sum(bool(one.winner) for one in outcomes), sum(one.failed for one in outcomes)
    counts = {"tuned": tuned, "untuned": len(outcomes) - tuned - failed, "failed": failed}
    lines = [line for outcome in outcomes for line in _lines(outcome)]
    lines += [f"wrote {path}" for path in done.files]
    if args.prepare and done.release:
        lines.append(f"{args.tag} -> {done.release}")
        lines.append("Now run `aot tune` with this store, on a machine that has the GPU.")
    elif outcomes:
        totals = ", ".join(f"{count} {name}" for name, count in counts.items())
        lines.append(f"{plural(len(outcomes), 'variant')}: {totals}")
        if tuned and not args.paths:
            origin = args.prepared or args.tag
            lines.append(
                f"To write the winners, run `aot tune PATH --from {origin}` with this store."
            )
    data = {
        "release": done.release,
        "variants": len(outcomes),
        **counts,
        "cached": sum(one.cached for one in outcomes),
        "files": [str(path) for path in done.files],
        "warnings": warnings,
        "results": [outcome.to_json() for outcome in outcomes],
    }
    return Report(data, "\n".join(lines), 1 if failed or (outcomes and not tuned) else 0)


def _lines(outcome: "TuneResult") -> list[str]:
    if winner := outcome.winner:
        gain = f", {winner.gain:.2f}x the speed of the first" if winner.gain else ""
        lines = [f"{outcome}: {spell_point(winner.use)} on {winner.device}{gain}"]
    else:
        lines = [f"{outcome}: {'failed' if outcome.failed else 'not tuned'}: {outcome.reason}"]
    for index, (use, verdict) in enumerate(outcome.candidates):
        mark = "*" if index == outcome.chosen else " "
        if verdict.reason:
            lines += [
                f"  {verdict.state:>14}  {spell_point(use)}",
                indent(verdict.reason, " " * 20),
            ]
        else:
            lines.append(f"  {mark}{verdict.microseconds:10.1f} us  {spell_point(use)}")
    return lines


if TYPE_CHECKING:
    from aot.measure.jobs import MeasureSettings


@command(
    REF,
    option("--kernel", action="append", default=[], help="only this kernel"),
    option("--arch", action="append", default=[], help="only this architecture"),
    flag("--strict", "also exit with 1 if a variant stays unverified"),
    option("--broker", nargs="?", const=True, metavar="URL", help="use the fleet ($AOT_BROKER)"),
    *SETTINGS,
    on_error={"release": None, "variants": 0, "verified": 0, "unverified": 0, "failed": 0},
)
def verify(args: Namespace) -> Report:
    """Run a release's variants, and compare their results with their references."""
    from aot.fleet.runners import open_measure_executor
    from aot.measure.results import FAILED, UNVERIFIED, VERIFIED
    from aot.releases.verify import describe, verify

    settings, store = read_settings(args), open_store(args.store)
    broker = os.environ.get("AOT_BROKER") if args.broker is True else args.broker
    if args.broker and not broker:
        raise UsageError("give --broker the fleet's Redis URL, or set AOT_BROKER.")
    release = tags.resolve(store, args.ref)
    with closing(open_measure_executor(store, broker)) as executor:
        only = {"kernels": args.kernel, "archs": args.arch}
        found = verify(store, release, executor, settings, progress=True, **only)
    warn(found.warnings)

    counts = found.summary
    lines = [f"{one.name}: {one.verdict}" for one in found.having(VERIFIED)]
    lines += describe(found.having(UNVERIFIED) + found.having(FAILED))
    lines.append(
        f"{plural(counts['variants'], 'variant')}: {counts[VERIFIED]} verified, "
        f"{counts[UNVERIFIED]} unverified, {counts[FAILED]} failed ({found.cached} from the cache)"
    )
    data = {**counts, "warnings": found.warnings, "results": [r.to_json() for r in found.results]}
    bad = counts[FAILED] or (args.strict and counts[UNVERIFIED])
    return Report(data, "\n".join(lines), 1 if bad else 0)

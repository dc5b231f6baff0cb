"""The commands that read production's misses: `aot misses` and `aot cover`."""

import re
import textwrap
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING

from aot.cli.command import REF, Report, command, flag, option, plural
from aot.errors import StoreError, UsageError
from aot.model.labels import Label, spell_point
from aot.store import open_store

if TYPE_CHECKING:
    from aot.misses.manifest_patch import Patch

SINCE = option("--since", default="7d", metavar="AGE", help="the period, such as 30m or 12h (7d)")


_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def parse_window(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw])", text.strip().lower())
    if not match:
        raise UsageError(f"--since is {text!r}. Write an age such as 30m, 12h or 7d.")
    return float(match[1]) * _UNITS[match[2]]


def subject(kernel: str, asked: Mapping[str, Label], chip: str | None, example: str) -> str:
    words = kernel, spell_point(asked), chip and f"on {chip}", example
    return " ".join(filter(None, words))


def patch_lines(patch: "Patch") -> list[str]:
    start = f"{patch.manifest}, as in {patch.tag or patch.release[:12]}"
    lines = [f"lines for the manifest of {patch.kernel}, which replace whole keys of {start}:"]
    again = ["  Some calls need a further change, so build this and ask again."] * patch.incomplete
    return [*lines, textwrap.indent(patch.text, "    "), *again]


def _served_by(tags: list[str] | None) -> list[str]:
    return [f"  served by {', '.join(tags)}"] if tags else []


def printable(lines: Iterable[str]) -> str:
    """Escape control characters, because text from Redis could otherwise control the terminal."""
    text = "\n".join(lines)
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


@command(
    SINCE,
    option("--kernel", metavar="NAME", help="only this kernel's misses"),
    option("--limit", type=int, default=20, metavar="N", help="show the top N (20)"),
    option("--record", metavar="FILE", help="add every late compile to this record"),
)
def misses(args: Namespace) -> Report:
    """Rank late compiles, and calls that found no variant, with what would serve them."""
    from aot.metrics.connection import connect
    from aot.metrics.reading import MetricsReader
    from aot.misses import late_compiles
    from aot.misses.history import History
    from aot.misses.ranking import rank

    seconds = parse_window(args.since)
    if args.limit < 1:
        raise UsageError("--limit must be at least 1.")
    reader = MetricsReader(connect())
    store = open_store(args.store)
    try:
        history = History.read_recent(store, (one.ref for one in reader.deployments()))
    except StoreError:
        history = None  # Each miss then says why its release cannot be read.
    ranking = rank(reader, store, history, seconds=seconds, kernel=args.kernel)
    misses, totals = ranking.misses[: args.limit], reader.totals()
    patches = [one for one in ranking.patches if any(m.kernel == one.kernel for m in misses)]
    lines = []
    for miss in misses:
        lines.append(f"{miss.count} x {subject(miss.kernel, miss.asked, miss.chip, miss.example)}")
        if miss.nearest is not None:
            lines.append(f"  nearest: {spell_point(miss.nearest) or 'the only variant'}")
        reasons = miss.differences or [f"it differs in {', '.join(miss.fields)}"]
        lines += [f"    {reason}" for reason in reasons]
        lines += [*_served_by(miss.served_by), f"  {miss.advice}", ""]
    for patch in patches:
        lines += [*patch_lines(patch), ""]
    named = [args.kernel] if args.kernel else []
    judged = late_compiles.judge(reader, store, history, seconds, named)
    for one in judged[: args.limit]:
        lines += [f"{one.count} x late compile of {one.kernel} ({one.key[:12]})", f"  {one.reason}"]
        lines += _served_by(one.served_by)
    if args.record:
        record = late_compiles.write_record(reader, judged, args.record)
        lines += [f"not recorded: {kernel}: {reason}" for kernel, reason in record.skipped]
        lines.append(f"{args.record} has {plural(len(record.compiles), 'late compile')} added.")
    else:
        fixes = Counter(one.command for one in judged if not one.fixed)
        lines += [f"To serve {plural(n, 'late compile')}, run `{fix}`." for fix, n in fixes.items()]
    counts = totals.counts
    lines.append(
        f"{plural(len(misses), 'kind')} of miss shown for the last {args.since}. "
        f"Reported in all: launches {counts.launches}, misses {counts.misses}."
    )
    if totals.dropped or reader.malformed:
        lines.append(
            f"Records dropped by a bound: {totals.dropped}; malformed: {reader.malformed}."
        )
    data = {"misses": list(map(asdict, misses)), "totals": asdict(counts)}
    data["patches"] = list(map(asdict, patches))
    data["late_compiles"] = list(map(asdict, judged))
    return Report(
        {**data, "dropped": totals.dropped, "malformed": reader.malformed}, printable(lines)
    )


_SHOWN = 20


@command(
    REF,
    SINCE,
    option("--kernel", action="append", default=[], metavar="NAME", help="only this kernel"),
    flag("--strict", "also fail for calls that no release could serve"),
    on_error={"ok": False},
)
def cover(args: Namespace) -> Report:
    """Check whether a release would serve the calls recorded in production."""
    from aot.metrics.connection import connect
    from aot.metrics.reading import MetricsReader
    from aot.misses.coverage import cover

    seconds, reader = parse_window(args.since), MetricsReader(connect())
    found = cover(reader, open_store(args.store), args.ref, seconds=seconds, kernels=args.kernel)
    ok = found.ok and not (args.strict and found.mistakes)
    lines = []
    for gaps, verdict in ((found.mistakes, "no release could serve"), (found.gaps, "not served")):
        for gap in gaps[:_SHOWN]:
            history = f"{'launched' if gap.served_before else 'missed'} {plural(gap.count, 'time')}"
            what = subject(gap.kernel, gap.asked, gap.chip, gap.example)
            lines.append(f"{verdict}: {what}, {history}")
            lines += [*(f"    {reason}" for reason in gap.differences), f"  {gap.advice}"]
        if gaps[_SHOWN:]:
            lines.append(f"and {len(gaps) - _SHOWN} more, which --json lists")
    for patch in found.patches:
        lines += patch_lines(patch)
    lines += [*found.notes, *found.unchecked]
    chips = f" on {', '.join(found.chips)}" * bool(found.chips)
    lines.append(
        f"{found.release[:12]} {'covers' if ok else 'does not cover'} the last {args.since}: "
        f"{plural(found.calls, 'distinct call')}{chips}, {plural(len(found.gaps), 'gap')}"
        + f", {plural(len(found.mistakes), 'mistake')} by callers"
        * bool(found.mistakes)
    )
    data = {"doubts" if key == "unchecked" else key: value for key, value in asdict(found).items()}
    return Report({"ok": ok, **data}, printable(lines), 0 if ok else 1)

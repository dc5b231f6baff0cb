"""The `aot cover` command."""

from argparse import Namespace
from dataclasses import asdict

from aot.cli.command import REF, Report, command, flag, option, plural
from aot.cli.misses import SINCE, parse_window, patch_lines, printable, subject
from aot.store import open_store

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
    from aot.analysis.coverage import cover
    from aot.metrics.connection import connect
    from aot.metrics.reading import MetricsReader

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

"""Run a command with the cache on in every Python process under it, and sum up what they did."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from aot.base.logs import warn_once
from aot.cache import report, surroundings
from aot.cache.settings import Settings
from aot.cache.supervisor import supervise
from aot.errors import UsageError
from aot.store import cache_home

if TYPE_CHECKING:
    from aot.formats.record import RecordedCompile

_SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")
_UNCOVERED = (
    "Install cute-aot in that Python, or let it keep the PYTHONPATH and the AOT_JIT variables "
    "that `aot run` sets, with no -I, -E or -S. Other machines must share the folder of "
    "--record or --report with this one. For a container, put `aot run` inside."
)
_BEST_EFFORT = (
    "This is best effort. No kernel ran, so a compile that depends on a kernel's results or speed "
    "may be missing. Only a GPU can add tuning winners, and torch.compile's kernels and graph "
    "caches. Run the release once on the real GPU, with `--on-miss error`."
)


def environment(settings: Settings) -> dict[str, str]:
    """The variables that turn the cache on, even in a Python that lacks this package."""
    inherited = os.environ.get("PYTHONPATH")
    others = [path for path in inherited.split(os.pathsep) if path != _SITE] if inherited else []
    return {**settings.variables(), "AOT_JIT": "1", "PYTHONPATH": os.pathsep.join([_SITE, *others])}


def prepare(settings: Settings) -> Settings:
    """Start the record and fetch the release, so that a fault in either shows before the program.

    The result names the release by its digest, so that all processes agree if its tag moves.
    """
    if settings.record:
        from aot.formats.record import Record
        from aot.store import record_files

        record_files.add(settings.record, Record())
    if settings.release:
        from aot.cache.release import pin

        release, catalogs = pin(settings)
        watched = {name for catalog in catalogs for name in catalog.compilers}
        rest = [name for name in settings.compilers if name not in watched]
        if watched and rest and settings.on_miss != "compile":
            message = f"the release was recorded without {' and '.join(rest)}"
            warn_once("watched", f"{message}, so --on-miss does not apply there.")
        return replace(settings, release=release, pinned=f"{settings.ref}@{release}")
    return settings


def run(command: Sequence[str], settings: Settings) -> int:
    """Run `command`, and return its status, or minus the signal that ended it.

    With a record or `on_miss="error"`, a status of 0 becomes 1 unless every compile was seen.
    """
    settings = prepare(settings)
    try:
        joined = report.start_file(settings.report) if settings.report else nullcontext()
    except OSError as error:
        raise UsageError(f"cannot write {settings.report}: {error.strerror}.") from None
    shared = os.path.dirname(settings.record or settings.report or "") or cache_home()
    is_gate = settings.on_miss == "error" or bool(settings.record)
    watched = settings.compilers if is_gate else ()
    prepared = surroundings.prepare(settings)
    try:
        env = os.environ | environment(settings) | prepared
        with joined:
            status, total, uncovered = supervise(command, env, watched, shared)
        failures = [*dict.fromkeys(total.get("failures", ()))]
    finally:
        graphs = surroundings.finish(prepared)
    failures += [f"{one} ran a compiler without the cache. {_UNCOVERED}" for one in uncovered]
    if is_gate and not failures and not total.get("processes"):
        failures.append(f"the cache never started, so no compile was seen. {_UNCOVERED}")
    lines = list(report.summary(total))
    if settings.record:
        lines += _finish_record(settings, graphs, failures)
    if settings.arch:
        lines.append(_BEST_EFFORT)
    if total["refusals"] and not status:
        first = "{kernel}: {reason}".format(**total["misses"][0])
        failures.append(f"the program went on after a compile was refused. The first: {first}.")
    if total["mismatches"] and is_gate:
        failures.append("--verify found stored code that differs from a new compile.")
    for line in [*lines, *(f"aot.jit: error: {failure}" for failure in failures)]:
        print(line, file=sys.stderr)
    return status or int(bool(failures))


def _finish_record(
    settings: Settings, graphs: "list[RecordedCompile]", failures: list[str]
) -> Iterator[str]:
    """Rewrite the record in its one order, with each failure in it, and yield its summary."""
    from aot.formats.record import Note, Record
    from aot.store import record_files

    assert settings.record is not None
    lacking = [Note("a process", failure.rstrip(".")) for failure in failures]
    try:
        record = record_files.add(settings.record, Record(graphs, lacking))
    except UsageError as error:
        failures.append(str(error))
        return
    count, arch = len(record.compiles), f" for {settings.arch}" * bool(settings.arch)
    yield f"aot.jit: recorded {count} compile{'s' * (count != 1)}{arch} in {settings.record}"
    if settings.arch:
        for kernel, times in sorted(Counter(one.kernel for one in record.compiles).items()):
            yield f"  {times:3} {kernel}"
    if record.skipped:
        yield "aot.jit: the record is incomplete. `aot show` lists what it lacks."

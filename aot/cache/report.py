"""Add up what became of compiles, for `stats`, the report file and the summary at the exit."""

import copy
import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TextIO

from aot.base.locks import lock, lock_file
from aot.compilers import COMPILERS
from aot.metrics.counters import CompileCounts

FORMAT = 1
_MOST_NOTES = 1000
# Counts are added up. Each list keeps its first notes.
Report = dict[str, Any]


def empty() -> Report:
    counts = CompileCounts().shown()
    by_compiler = {name: dict(counts) for name in COMPILERS}
    return {
        "format": FORMAT,
        **counts,
        "misses": [],
        "bypassed": [],
        "unused_caches": [],
        "by_compiler": by_compiler,
    }


def of_compile(compiler: str, counts: CompileCounts, **notes: list[dict[str, str]]) -> Report:
    shown = {name: count for name, count in counts.shown().items() if count}
    return {**shown, **notes, "by_compiler": {compiler: shown}}


def add(total: Report, part: Report) -> None:
    for name, value in part.items():
        if isinstance(value, dict):
            add(total.setdefault(name, {}), value)
        elif isinstance(value, list):
            notes = total.setdefault(name, [])
            notes += value[: _MOST_NOTES - len(notes)]
        else:
            total[name] = round(total.get(name, 0) + value, 3)


_own = empty()
os.register_at_fork(after_in_child=lambda: _own.update(empty()))


def of_this_process() -> Report:
    with lock(__name__):
        return copy.deepcopy(_own)


def add_to_process(part: Report) -> None:
    with lock(__name__):
        add(_own, part)


def start_file(path: str) -> TextIO:
    """Empty the report, unless another run still has it open, as the ranks of one job do."""
    file, is_first = _open(path), True
    # Some file systems have no locks. Each run holds a shared one on the second byte.
    with suppress(OSError):
        lock_file(file.fileno())
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 1)
        except (BlockingIOError, PermissionError):
            is_first = False
        fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, 1)
    if is_first:
        _replace(file, empty())
    with suppress(OSError):
        fcntl.lockf(file, fcntl.LOCK_UN, 1)
    return file


def add_to_file(path: str, part: Report) -> None:
    """Each compile is added as it happens, so the report also covers processes that are killed."""
    with lock(__name__), _open(path) as file:
        lock_file(file.fileno())
        total = empty() | json.loads(file.read() or "{}")
        add(total, part)
        _replace(file, total)


def _open(path: str) -> TextIO:
    return open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+")


def _replace(file: TextIO, total: Report) -> None:
    file.seek(0)
    file.write(json.dumps(total, indent=2))
    file.truncate()


def summary(total: Report) -> Iterator[str]:
    """Yield a line for each compiler that was used."""
    for compiler, found in total["by_compiler"].items():
        if any(found.values()):
            counts = CompileCounts().shown() | found
            rare = ("tuning_hits", "tunings", "unanswered", "refusals", "bypasses", "mismatches")
            notable = "".join(
                f"{name.replace('_', ' ')} {counts[name]}, " for name in rare if counts[name]
            )
            yield (
                f"aot.jit: {compiler}: hits {counts['hits']}, compiles {counts['compiles']}, "
                f"{notable}saved {counts['seconds_saved']:.1f} s, "
                f"spent {counts['seconds_spent']:.1f} s"
            )

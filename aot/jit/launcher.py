"""Run a command with the cache on in every Python process under it."""

import os
import signal
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from aot.compiler.library_caches import OTHER_CACHES_OFF
from aot.errors import UsageError
from aot.jit import statistics
from aot.jit.settings import Settings

_SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")


def environment(settings: Settings) -> dict[str, str]:
    """The variables that turn the cache on, even in a Python that lacks this package."""
    inherited = os.environ.get("PYTHONPATH")
    others = [path for path in inherited.split(os.pathsep) if path != _SITE] if inherited else []
    variables = settings.variables() | (OTHER_CACHES_OFF if settings.record else {})
    return {**variables, "AOT_JIT": "1", "PYTHONPATH": os.pathsep.join([_SITE, *others])}


def prepare(settings: Settings) -> Settings:
    """Start the record and fetch the release, so that a fault in either shows before the program.

    The result names the release by its digest, so that all processes agree if its tag moves.
    """
    if settings.record:
        from aot.model.record import Record
        from aot.store import record_files

        record_files.add(settings.record, Record())
    if settings.release:
        from aot.jit.release import pin

        release = pin(settings)
        return replace(settings, release=release, pinned=f"{settings.ref}@{release}")
    return settings


def run(command: Sequence[str], settings: Settings) -> NoReturn:
    """Replace this process with `command`, which so keeps its streams, signals and exit status."""
    settings = prepare(settings)
    if settings.report:
        try:
            statistics.start_report(settings.report)
        except OSError as error:
            raise UsageError(f"cannot write {settings.report}: {error.strerror}.") from None
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), {**os.environ, **environment(settings)})
    except OSError as error:
        raise UsageError(f"cannot run {command[0]!r}: {error.strerror}.") from None

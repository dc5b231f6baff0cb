"""Write a job's source files into a scratch folder, for a child that cannot read the store."""

import errno
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from aot.errors import AotError, BuildError
from aot.formats.recipe import SourceFiles


@contextmanager
def scratch_errors(action: str) -> Iterator[None]:
    """Turn an `OSError` into a `BuildError`, around work in a temporary folder."""
    try:
        yield
    except OSError as error:
        raise BuildError(f"cannot {action}: {error}. {scratch_advice()}") from None


def is_failed_write(error: BaseException) -> bool:
    """Return whether the disk refused a write, for lack of space or because it is read-only."""
    refusals = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS
    return isinstance(error, OSError) and error.errno in refusals


def scratch_advice() -> str:
    folder = tempfile.tempdir or os.environ.get("TMPDIR", "/tmp")
    return f"Check that {folder} is writable and has free space, or name another folder in TMPDIR."


def check_paths(sources: SourceFiles, listed: Iterable[str], error: type[AotError]) -> None:
    """Raise `error` if a path would lead out of the staging folder."""
    entries = (os.path.normpath(os.path.join(sources.base, name)) for name in sources.modules)
    for path in (sources.base, *sources.roots, *sources.files, *listed, *entries):
        if os.path.isabs(path) or ".." in path.split("/") or "\0" in path:
            raise error(f"the source path {path!r} leaves its staging folder, so it is refused.")


def stage_sources(
    folder: Path, sources: SourceFiles, files: Mapping[str, bytes], listed: Mapping[str, int]
) -> None:
    """Write `files` under `folder`. Call `check_paths` first.

    `listed` maps further paths to their sizes. Each becomes a placeholder file of that size with
    an access time of 0, or a folder if the size is negative.
    """
    sizes = {name: size for name, size in listed.items() if size >= 0}
    parents = map(os.path.dirname, (*files, *sizes))
    for name in {sources.base, *sources.roots, *parents, *(listed.keys() - sizes.keys())}:
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, size in sizes.items():
        (folder / name).touch()
        os.truncate(folder / name, size)
        os.utime(folder / name, (0, 0))
    for name, data in files.items():
        (folder / name).write_bytes(data)
        os.utime(folder / name, (0, 0))  # DSL 4.6 puts this time in a cubin's line info.

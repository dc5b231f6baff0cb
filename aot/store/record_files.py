"""Read record files, and add to one from any number of processes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aot.base.atomic import write_file
from aot.base.locks import lock, lock_file
from aot.base.logs import warn_once
from aot.errors import IntegrityError, UsageError
from aot.formats.record import MARK, START, SUFFIX, Record, merge

_MOST_GIB = 4


def is_record(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is named like a record, or is a file that starts like one."""
    if os.fspath(path).endswith(SUFFIX):
        return not os.path.isdir(path)
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return f'"{MARK}"'.encode() in file.read(32)


def read(path: str | os.PathLike[str]) -> Record:
    """Raises `UsageError` if the file cannot be read, and `IntegrityError` if it is damaged."""
    try:
        with open(path, "rb") as file:
            return Record.decode(_content(file.fileno(), path), os.fspath(path))
    except OSError as error:
        raise UsageError(f"cannot read the record {path}: {error.strerror}.") from None


def add(path: str, record: Record) -> Record:
    """Rewrite the file as one document with `record` in it, and return that.

    The file is made if need be. Any other file is left as it is. Raises `UsageError`.
    """
    with _locked(path) as descriptor:
        return _rewrite(path, descriptor, record)


def append(path: str, record: Record) -> None:
    """Add `record` without reading the file. If that raises `UsageError`, the file says so too."""
    with _locked(path) as descriptor:
        start = os.pread(descriptor, len(START) + 1, 0)
        if start[:-1] != START:
            _rewrite(path, descriptor, record)
            return
        os.pwrite(descriptor, b"1", len(START))
        with open(descriptor, "ab", closefd=False) as file:
            file.write(record.encode())
        os.fdatasync(descriptor)  # A network file system reports a full disk only now.
        os.pwrite(descriptor, start[-1:], len(START))


def _content(descriptor: int, path: str | os.PathLike[str]) -> bytes:
    with suppress(MemoryError), open(descriptor, "rb", closefd=False) as file:
        if os.fstat(descriptor).st_size <= _MOST_GIB << 30:
            return file.read()
    raise UsageError(
        f"{path} is too large. A record may have {_MOST_GIB} GiB, and must fit in memory. "
        "Record in several files, and give them all to `aot build`."
    )


def _rewrite(path: str, descriptor: int, record: Record) -> Record:
    old = _content(descriptor, path)
    merged = merge([Record.decode(old, path) if old else Record(), record])
    if (new := merged.encode()) != old:
        write_file(os.path.realpath(path), new, mode=os.stat(path).st_mode & 0o777)
    return merged


@contextmanager
def _locked(path: str) -> Iterator[int]:
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise IntegrityError(path)
        while True:
            # A lock on a file belongs to the process, so threads need one of their own.
            with lock(__name__), open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "rb") as file:
                try:
                    lock_file(file.fileno())
                except TimeoutError as error:  # A record may lack nothing.
                    warn_once("record", f"waiting for the record {path}: {error}.")
                    continue
                # Another process may have replaced the file, and with it the lock.
                if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                    yield file.fileno()
                    return
    except OSError as error:
        raise UsageError(f"cannot write the record {path}: {error.strerror}.") from None
    except IntegrityError:
        raise UsageError(
            f"{path} exists, and is damaged or is not a record. Remove it, or name another file."
        ) from None

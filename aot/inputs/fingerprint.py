"""Digest installed files. Digests are cached by `stat`, so only changed files are read again."""

import contextlib
import functools
import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence

from aot.base.atomic import write_file
from aot.base.digests import digest_json
from aot.errors import AotError, BuildError
from aot.formats import checksummed
from aot.store import cache_home

# A file this fresh could change again without its timestamps moving.
_SETTLED_NS = 2_000_000_000


def fingerprint(paths: Sequence[str], skip: Callable[[str], object] = lambda name: False) -> str:
    """Return a digest of the files and folders at `paths` that ignores where they are."""
    name = digest_json(list(paths))
    home = cache_home()
    memo_path = home and os.path.join(home, "fingerprints", name)
    memo = {}
    if memo_path:
        with contextlib.suppress(OSError, AotError), open(memo_path, "rb") as file:
            memo = checksummed.decode(name, file.read()).header["files"]

    settled = time.time_ns() - _SETTLED_NS
    contents, remembered = [], {}
    try:
        for root in paths:
            for label, path, status in _walk(os.path.basename(root), root, skip, ()):
                mark = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
                known = memo.get(path)
                digest = known[-1] if known and known[:-1] == mark else _read_digest(path)
                contents.append((label, digest))
                if status.st_ctime_ns < settled:
                    remembered[path] = [*mark, digest]
    except OSError as error:
        message = f"cannot read {error.filename}: {error.strerror}."
        raise BuildError(f"{message} Correct its permissions, or reinstall it.") from None
    if memo_path and remembered != memo:
        with contextlib.suppress(OSError):
            write_file(memo_path, checksummed.encode(name, {"files": remembered}), mode=0o600)
    return digest_json(contents)


def file_digest(path: str) -> str:
    """Return the digest of one file, whatever its name. It is read again only if it changes."""
    status = os.stat(path)
    mark = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    is_settled = status.st_ctime_ns < time.time_ns() - _SETTLED_NS
    return _remembered_digest(path, mark) if is_settled else _read_digest(path)


@functools.lru_cache(maxsize=1 << 16)
def _remembered_digest(path: str, mark: object) -> str:
    return _read_digest(path)


def files_under(path: str) -> Iterator[str]:
    return (file for _, file, _ in _walk("", path, lambda name: False, ()))


def _walk(
    label: str, path: str, skip: Callable[[str], object], parents: tuple[int, ...]
) -> Iterator[tuple[str, str, os.stat_result]]:
    try:
        status = os.stat(path)
    except FileNotFoundError:  # a dangling link
        return
    if stat.S_ISREG(status.st_mode):
        yield label, path, status
    elif stat.S_ISDIR(status.st_mode) and status.st_ino not in parents:
        for name in sorted(os.listdir(path)):
            if name not in ("__pycache__", ".git") and not skip(name):
                inside = (*parents, status.st_ino)
                yield from _walk(f"{label}/{name}", os.path.join(path, name), skip, inside)


def _read_digest(path: str) -> str:
    hasher = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()

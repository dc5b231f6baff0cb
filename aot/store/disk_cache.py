"""The loader's disk cache. Files are named by digest, and checked every time they are read."""

import contextlib
import os
import re
import stat
import time
import warnings
from collections.abc import Callable, Iterator

from aot.base.atomic import describe, write_file
from aot.base.digests import digest, is_digest
from aot.base.locks import lock, lock_file, showing_life
from aot.base.logs import DEBUG, INFO, WARNING, log
from aot.errors import StoreError, UsageError
from aot.store import cache_home

_ABANDONED_SECONDS = 86400
# Other programs may use the folder too, so only files with these names are counted and deleted.
_ENTRY_NAME = r"[0-9a-f]{64}\.(so|json|jit)"
_TEMPORARY_NAME = r"\.([0-9a-f]{16}\.part|[0-9a-f]{64}(\.[a-z]+)?\.lock)"


class DiskCache:
    """A size-limited cache. Its I/O errors are ignored, as the store still has the files."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        chosen = folder or os.environ.get("AOT_CACHE_DIR") or cache_home()
        if chosen and "\0" in os.fspath(chosen):
            raise UsageError(f"{chosen!r} cannot be a cache folder: it has a null character.")
        # The causes of the last failures, for a caller that cannot do without the cache.
        self.read_failure = self.write_failure = ""
        self.damaged: set[str] = set()  # the digests whose files held other bytes
        self._limit = _parse_size(size) if (size := os.environ.get("AOT_CACHE_SIZE")) else 4 << 30
        self._room = 0  # The bytes that may be written before the folder is measured again.
        # The version of the layout is in the path, so releases of this package can share a cache.
        self.folder = chosen and os.path.join(os.path.abspath(os.path.expanduser(chosen)), "v1")

    def path(self, name: str) -> str | None:
        return os.path.join(self.folder, name) if self.folder else None

    def read(self, name: str, expected: str) -> bytes | None:
        data = self.read_unverified(name)
        if data is None or digest(data) != expected:
            if data is not None:
                self.damaged.add(expected)
            log(__name__, DEBUG, "%s is %s", self.path(name), "damaged" if data else "not cached")
            return None
        log(__name__, DEBUG, "cache hit: %s", self.path(name))
        with contextlib.suppress(OSError):
            os.utime(self.path(name) or "")  # so that what is in use is evicted last
        return data

    def read_through(
        self, name: str, expected: str, download: Callable[[], bytes]
    ) -> tuple[bytes, float | None]:
        """Return a file from the disk, or else from `download`, with the seconds that that took."""
        if (data := self.read(name, expected)) is not None:
            return data, None
        with self.turn(name, f"fetching {name}"):
            if (data := self.read(name, expected)) is not None:
                return data, None
            start = time.monotonic()
            data, seconds = download(), time.monotonic() - start
            log(__name__, INFO, "fetched %s: %d bytes in %.3f s", name, len(data), seconds)
            self.write(name, data)
            return data, seconds

    def read_unverified(self, name: str) -> bytes | None:
        try:
            with open(self.path(name) or "", "rb") as file:
                return file.read()
        except FileNotFoundError:
            return None
        except OSError as error:
            self.read_failure = describe(error)
            log(__name__, INFO, "cannot read %s: %s", self.path(name), self.read_failure)
            return None

    def read_own(self, name: str) -> bytes | None:
        """A file that no digest vouches for, if only this user or root could have written it.

        Raises `StoreError` if the file may be there, and cannot be read or trusted.
        """
        try:
            with open(self.path(name) or "", "rb") as file:
                if not _is_own(os.fstat(file.fileno())):
                    raise PermissionError("another user could have written its files")
                with contextlib.suppress(OSError):
                    os.utime(file.fileno())
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            cause = describe(error)
            raise StoreError(f"the cache at {self.folder} cannot be read: {cause}") from None

    def write(self, name: str, data: bytes) -> bool:
        if not self.folder:
            self.write_failure = "this user has no home folder"
            return False
        try:
            self._make_folder()
            if not self._make_room(self.folder, len(data)):
                self.write_failure = "a file is larger than AOT_CACHE_SIZE"
                return False
            write_file(os.path.join(self.folder, name), data, mode=0o444)
        except OSError as error:
            self.write_failure = describe(error)
            log(__name__, INFO, "cannot cache %s: %s", name, error)
            return False
        return True

    def keeps_own(self) -> bool:
        """Return whether `read_own` would give what is written. Some mounts fake files' modes."""
        with contextlib.suppress(StoreError):
            return self.write("probe", b"?") and bool(self.read_own("probe"))
        return False

    def is_private(self, name: str) -> bool:
        """Return whether only this user and root could change the file after it was verified."""
        path = self.path(name)
        if not path:
            return False
        path = os.path.realpath(path)
        try:
            while True:
                if not _is_own(os.stat(path)):
                    return False
                if path == "/":
                    return True
                path = os.path.dirname(path)
        except OSError:
            return False

    def last_known(self, store: str, tag: str, kind: str = "tag") -> str | None:
        """Return the release that a tag named when the store was last asked.

        With the `kind` "warm", return the earlier release of which the cache held the most.
        """
        name = tag_file(store, tag, kind)
        release = (self.read_unverified(name) or b"").decode(errors="replace")
        if not is_digest(release):
            return None
        # Other files are verified by digest. This one cannot be, so its owner must be trusted.
        if not self.is_private(name):
            message = f"ignoring {self.path(name)}, because another user could have written it"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
            return None
        return release

    def remove(self, name: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self.path(name) or "")

    @contextlib.contextmanager
    def turn(self, name: str, work: str, wait: float = 60) -> Iterator[None]:
        """Let one thread of one process at a time make `name`, unless the holder is stuck."""
        path = self.path(f".{name}.lock") or ""
        with lock(name), contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                self._make_folder()
                stack.callback(os.close, descriptor := os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
                try:
                    log(__name__, DEBUG, "waiting for a turn at %s", work)
                    lock_file(descriptor, wait)
                    stack.enter_context(showing_life(path))
                except TimeoutError as error:
                    log(__name__, WARNING, "aot: %s with no more waiting: %s.", work, error)
            yield

    def _make_room(self, folder: str, size: int) -> bool:
        """Evict the least recently used files. A process that has loaded one keeps its copy."""
        if size > self._limit:
            return False
        if size < self._room:
            self._room -= size
            return True
        files, abandoned = [], time.time() - _ABANDONED_SECONDS
        for entry in os.scandir(folder):
            with contextlib.suppress(OSError):
                status = entry.stat()
                if status.st_mtime < abandoned and re.fullmatch(_TEMPORARY_NAME, entry.name):
                    os.unlink(entry.path)
                elif re.fullmatch(_ENTRY_NAME, entry.name):
                    files.append((status.st_mtime_ns, status.st_size, entry.path))
        # Some room is kept, or every write would measure again. Other processes take some too.
        self._room = min(self._limit // 64, self._limit - size)
        excess = size + self._room + sum(taken for _, taken, _ in files) - self._limit
        for _, taken, path in sorted(files):
            if excess <= 0:
                break
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            log(__name__, INFO, "evicted %s", path)
            excess -= taken
        return True

    def _make_folder(self) -> None:
        if self.folder:
            for folder in (os.path.dirname(self.folder), self.folder):
                os.makedirs(folder, mode=0o755, exist_ok=True)


def tag_file(store: str, tag: str, kind: str = "tag") -> str:
    """Return the name of a file that holds what is known of a store's tag."""
    return f"{digest(os.fsencode(f'{tag} {store}'))}.{kind}"


def _is_own(status: os.stat_result) -> bool:
    """Return whether only this user and root can change a file, or a folder's entries."""
    mode = status.st_mode
    if status.st_uid not in (0, os.geteuid()):
        return False
    if stat.S_ISDIR(mode) and mode & stat.S_ISVTX:
        return True
    return not mode & stat.S_IWOTH and (not mode & stat.S_IWGRP or _is_own_group(status.st_gid))


def _is_own_group(number: int) -> bool:
    """Return whether this is a pod's group, or the group that only this user is in.

    At each mount, Kubernetes lets a pod's `fsGroup` write every file of its volumes.
    """
    import grp
    import pwd

    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return number in (os.getegid(), *os.getgroups())
    with contextlib.suppress(KeyError):
        user, group = pwd.getpwuid(os.geteuid()), grp.getgrgid(number)
        return user.pw_gid == number and {group.gr_name, *group.gr_mem} == {user.pw_name}
    return False


def _parse_size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) ?([KMGT]?)I?B?", text.strip().upper())
    if not match:
        raise UsageError(f"AOT_CACHE_SIZE is {text!r}. Write a size such as 500M or 4G.")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))

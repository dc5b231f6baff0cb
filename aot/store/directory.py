"""A store in a local or network folder."""

import contextlib
import os
from collections.abc import Iterator

from aot.base.atomic import describe, write_file
from aot.base.logs import DEBUG, log
from aot.errors import StoreError, UnreachableError
from aot.store.base import Listing, Store, check_key, check_size


class DirectoryStore(Store):
    def __init__(self, path: str, *, create: bool = False) -> None:
        self.url = os.path.abspath(path)
        if create:
            with self._reporting("create", ""):
                os.makedirs(self.url, exist_ok=True)

    def get(self, key: str) -> bytes | None:
        with self._reporting("read", key):
            try:
                with open(self._path(key), "rb") as file:
                    check_size(self.url, key, os.fstat(file.fileno()).st_size)
                    return file.read()
            except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
                self._check_present()
                return None

    def put(self, key: str, data: bytes, *, if_absent: bool = False) -> None:
        check_size(self.url, key, len(data))
        with self._reporting("write", key):
            # A cache entry that a power cut damages is only a miss, so it is not worth a sync.
            is_durable = not key.startswith("cache/")
            write_file(self._path(key), data, durable=is_durable, if_absent=if_absent)

    def scan(self, prefix: str) -> Iterator[Listing]:
        with self._reporting("list", prefix):
            try:
                entries = list(os.scandir(self._path(prefix.removesuffix("/"))))
            except (FileNotFoundError, NotADirectoryError):
                self._check_present()
                return
            for entry in entries:
                if entry.name.startswith("."):
                    continue
                if entry.is_dir():
                    yield from self.scan(f"{prefix}{entry.name}/")
                    continue
                try:
                    status = entry.stat()
                except FileNotFoundError:
                    continue
                yield Listing(prefix + entry.name, status.st_size, status.st_mtime)

    def delete(self, key: str) -> None:
        with self._reporting("delete", key), contextlib.suppress(FileNotFoundError):
            os.unlink(self._path(key))
        with contextlib.suppress(OSError):
            while key := key.rpartition("/")[0]:
                os.rmdir(self._path(key))

    def _path(self, key: str) -> str:
        return os.path.join(self.url, check_key(key))

    def _check_present(self) -> None:
        # A folder that is not mounted must not look like a store that lacks the key.
        if not os.path.isdir(self.url):
            raise UnreachableError(
                f"there is no store at {self.url}. "
                "Name one with --store or AOT_STORE, or make one with `aot build`."
            )

    @contextlib.contextmanager
    def _reporting(self, action: str, key: str) -> Iterator[None]:
        log(__name__, DEBUG, "%s %s/%s", action, self.url, key)
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"cannot {action} {os.path.join(self.url, key)}: {describe(error)}. "
                "Check that the store is a folder with the right permissions and free space."
            ) from None

"""Writing a file so that readers see all of it or none."""

import contextlib
import os


def write_file(path: str, data: bytes, *, durable: bool = False, mode: int = 0o666) -> None:
    """Write aside, then rename. `durable` also makes the content survive a power cut."""
    aside = os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}.part")
    try:
        with open(_create(aside, mode), "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(aside, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(aside)
        raise


def _create(path: str, mode: int, attempts: int = 5) -> int:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    except (FileNotFoundError, FileExistsError):
        # `gc` removes the folders that it empties.
        if attempts == 1:
            raise
        return _create(path, mode, attempts - 1)

"""Write a file atomically, so that readers see all of it or none of it."""

import contextlib
import os


def write_file(
    path: str, data: bytes, *, durable: bool = False, mode: int = 0o666, if_absent: bool = False
) -> None:
    """Write a temporary file and rename it. With `durable`, fsync it first."""
    temporary = os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}.part")
    try:
        with open(_create(temporary, mode), "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if if_absent:
            with contextlib.suppress(FileExistsError):
                os.link(temporary, path)
            os.unlink(temporary)
        else:
            os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise


def describe(error: OSError) -> str:
    """Return the cause of a failed read or write, for a message."""
    if isinstance(error, FileExistsError | NotADirectoryError):
        return "a file is where a folder should be"
    return error.strerror or str(error)


def _create(path: str, mode: int, attempts: int = 5) -> int:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    except (FileNotFoundError, FileExistsError):
        # `gc` removes the folders that it empties.
        if attempts == 1:
            raise
        return _create(path, mode, attempts - 1)

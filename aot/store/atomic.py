"""Writing a file so that readers see all of it or none."""

import contextlib
import os


def write_file(path: str, data: bytes, *, durable: bool = False, mode: int = 0o666) -> None:
    """Write aside, then rename. `durable` also makes the content survive a power cut."""
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    aside = os.path.join(folder, f".{os.urandom(8).hex()}.part")
    try:
        with open(os.open(aside, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(aside, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(aside)
        raise

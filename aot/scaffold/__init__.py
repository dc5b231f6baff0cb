"""Write the files of `aot init`: a starter manifest and kernel, or the manifests of a record."""

import os
from pathlib import Path

from aot.errors import AotError

_HERE = Path(__file__).parent
SCHEMA = _HERE.parent / "manifest" / "schema.json"
_FILES = {
    "scale.yaml": _HERE / "starter" / "scale.yaml",
    "kernels/scale.py": _HERE / "starter" / "kernels" / "scale.py",
    "kernels/scale_reference.py": _HERE / "starter" / "kernels" / "scale_reference.py",
    "manifest.schema.json": SCHEMA,
}


def write_starter(folder: str | os.PathLike[str]) -> list[Path]:
    return _write(folder, {name: source.read_bytes() for name, source in _FILES.items()})


def write_from_record(folder: str, path: str) -> tuple[list[Path], list[str]]:
    """Return the files that were written, and a line for each compile that is left out."""
    from aot.scaffold.from_record import manifests_of
    from aot.store import record_files

    files, left_out = manifests_of(record_files.read(path))
    if not files:
        reasons = "".join(f"\n  {line}" for line in left_out)
        raise AotError(f"{path} has no compile that a manifest can describe.{reasons}")
    return _write(folder, files), left_out


def _write(folder: str | os.PathLike[str], files: dict[str, bytes]) -> list[Path]:
    """Write the files, unless one of them exists with other content."""
    contents = {Path(folder, name): data for name, data in files.items()}
    try:
        for path, data in contents.items():
            if os.path.lexists(path) and path.read_bytes() != data:
                raise AotError(
                    f"{path} already exists, so nothing was written. Name another folder."
                )
        for path, data in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    except OSError as error:
        message = f"cannot write {error.filename}: {error.strerror}. Name another folder."
        raise AotError(message) from None
    return list(contents)

"""Build recorded units in a fork server, whichever compiler they are for."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from aot.compilers.interface import compiler_named
from aot.formats import artifact
from aot.formats.record import unpack_unit
from aot.jobs.staging import is_failed_write

UNIT_FILE, ARTIFACT_FILE = "unit.json", "artifact"


class Session:
    """A unit is the compiler's whole input, so nothing here needs a guard."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._compiler = compiler_named(settings["compiler"])

    def start(self) -> list[str]:
        # Compilers import these wherever they are installed, which takes seconds.
        sys.modules.update(dict.fromkeys(("torch", "jax", "ml_dtypes")))  # type: ignore[arg-type]
        self._compiler.preload()
        return []

    def renew(self, checked_at: int) -> None:
        pass

    def is_stale(self) -> bool:
        return False

    def run(self, folder: Path) -> dict[str, Any]:
        os.mkdir(folder / "work")
        os.chdir(folder / "work")
        try:
            unit = unpack_unit(json.loads((folder / UNIT_FILE).read_bytes()))
            (folder / ARTIFACT_FILE).write_bytes(artifact.join(self._compiler.build(unit)))
        except Exception as error:
            if is_failed_write(error):
                raise
            return {"error": f"{type(error).__name__}: {str(error).strip()}"}
        return {"warnings": [], "probes": []}

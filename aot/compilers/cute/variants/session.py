"""Prepare a fork server for a manifest's variants: guard its inputs, and import the DSL."""

import importlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from aot.inputs.guard import InputGuard


class Session:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings, self._guard = settings, InputGuard(settings)
        self.is_stale = self._guard.is_stale

    def start(self) -> list[str]:
        settings = self._settings
        self._guard.install()
        from aot.compilers.cute import dsl
        from aot.compilers.cute.variants import capture, child, warmup

        self._compile = child.compile_staged
        loaded = dsl.loaded_library()
        if not os.path.samefile(loaded, settings["dsl_library"]):
            return [f"the DSL loaded {loaded}, and the key says {settings['dsl_library']}."]
        warmup.warm_up(settings["arch"], Path(settings["scratch"]))
        if settings["stand_in"]:  # Libraries query the device as they are imported, too.
            capture.stand_in_for(settings["arch"])
        for name in settings["preload"]:
            # The kernel's own import will fail too, and say where.
            with suppress(Exception, SystemExit):
                importlib.import_module(name)
        return self._guard.audit()

    def renew(self, checked_at: int) -> None:
        self._guard.checked_at = checked_at

    def run(self, folder: Path) -> dict[str, Any]:
        self._guard.forget_reads()  # The server has read /proc for its other children.
        return self._compile(folder, self._guard) | {"probes": self._guard.report()}

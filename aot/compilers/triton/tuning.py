"""Share the results of Triton's autotuner and of Inductor's.

A result is the time of each candidate. A hit replays those through the tuner's own code, which so
picks the same winner, and resets the same arguments, as on the machine that measured them.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from triton.runtime import driver
from triton.runtime.jit import JITFunction

from aot.base.digests import digest_json
from aot.compilers import RECORD_FOLDER
from aot.compilers.describe import Explanation
from aot.compilers.interface import Cache, Kind, Result
from aot.compilers.triton.kernel import kernel_name
from aot.formats.artifact import Files


def _timed(measure: Callable[[], list[Any]]) -> Files:
    """No worker tunes again, so a release takes the seconds that a hit saves from these files."""
    started = time.perf_counter()
    timings = json.dumps(measure()).encode()
    return {"timings.json": timings, "seconds": b"%.3f" % (time.perf_counter() - started)}


class _Tuning(Result):
    compiler = "triton"
    kind: Kind = "tuning"

    def __init__(
        self,
        function: Any,
        candidates: Sequence[object],
        arguments: Sequence[object],
        measure: Callable[[], list[Any]],
    ) -> None:
        super().__init__(lambda: _timed(measure))
        self._function, self._arguments = function, arguments
        arch = driver.active.get_current_target().arch
        self.kernel = f"{kernel_name(function)} (tuning)"
        self.arch = f"sm_{arch}{'a' * (arch >= 90)}"
        self.fields = {
            "candidates": f"#{digest_json(candidates)}",
            "arguments": f"#{digest_json(list(map(repr, arguments)))}",
            "gpu": str(driver.active.get_device_interface().get_device_name()),
        }

    def describe(self) -> Mapping[str, str]:
        # A tuner's arguments are run-time values, so only the source is described.
        return Explanation(self._function).inputs()

    def timings(self) -> list[Any]:
        found: list[Any] = json.loads(self.files["timings.json"])
        return found


def check_disk_cache(
    cache: Cache, tuner: Any, key: Sequence[object], configs: list[Any], tune: Callable[[], None]
) -> bool:
    """Stand in for the method of `Autotuner`, and return whether nothing was measured."""
    function = tuner.fn
    while not isinstance(function, JITFunction):
        function = function.fn

    def measure() -> list[Any]:
        tune()
        return [tuner.configs_timings[config] for config in configs]

    candidates = [function.cache_key, *map(str, configs)]
    if not cache.serve(tuning := _Tuning(function, candidates, key, measure)):
        tune()
        return False
    timings = dict(zip(configs, tuning.timings(), strict=True))
    _replay(tuner, "_bench", lambda *args, config, **more: timings[config], tune)
    return not tuning.was_made


def benchmark_all_configs(cache: Cache, original: Any, tuner: Any, *args: Any, **more: Any) -> Any:
    """Wrap the method of Inductor's `CachingAutotuner`. Its candidates have been compiled."""
    launchers = list(tuner.launchers)
    candidates = [[str(launcher.config), launcher.cache_hash] for launcher in launchers]
    tuning = _Tuning(
        tuner.fn,
        candidates,
        [tuner.size_hints],
        lambda: [tuner.bench(launcher, *args, **more) for launcher in launchers],
    )
    if not cache.serve(tuning):
        return original(tuner, *args, **more)
    timings = dict(zip(launchers, tuning.timings(), strict=True))

    def run() -> Any:
        return original(tuner, *args, **more)

    return _replay(tuner, "bench", lambda launcher, *args, **more: timings[launcher], run)


def recheck_autotune_cache(original: Any, tuner: Any, *args: Any, **more: Any) -> Any:
    """Wrap the method that a `CachingAutotuner` from a cached graph runs first.

    One from a release would keep its winner in the recording machine's temporary folder.
    """
    if f"/{RECORD_FOLDER}" in (tuner.filename or ""):
        folder = sys.modules["torch._inductor.runtime.cache_dir_utils"].cache_dir()
        tuner.filename = os.path.join(folder, *tuner.filename.split("/")[-2:])
        tuner.save_cache_hook = None
    return original(tuner, *args, **more)


def _replay(tuner: Any, method: str, stored: Callable[..., Any], run: Callable[[], Any]) -> Any:
    setattr(tuner, method, stored)
    try:
        return run()
    finally:
        vars(tuner).pop(method, None)

"""Answer for Triton's driver, so that a launch compiles its kernel and does no more."""

import importlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from aot.compilers.standin.device import StandIn, nothing, returning

_PROPERTIES = {
    "max_shared_mem": "shared_memory_opt_in",
    "max_num_regs": "registers_per_block",
    "multiprocessor_count": "multiprocessors",
    "warpSize": "warp_size",
}


def patch(device: StandIn, triton: Any) -> None:
    class Properties(dict[str, int]):
        def __missing__(self, name: str) -> Any:
            return device.fact(_PROPERTIES.get(name, ""), f"Triton's device property {name}")

    def measure(launch: Callable[[], object], **options: object) -> list[float]:
        """Every candidate is compiled, and the first that is valid wins."""
        launch()
        return [1.0] * 3

    facts = device.gpu.facts
    members = {
        "__init__": nothing,
        "is_active": staticmethod(returning(True)),
        "get_current_device": returning(0),
        "set_current_device": lambda driver, index: device.check_index(index),
        "get_current_stream": returning(0),
        "get_device_capability": returning((facts["major"], facts["minor"])),
        "launcher_cls": returning(nothing),
        "utils": SimpleNamespace(
            # These are the module, the function, its registers and spills, and its most threads.
            load_binary=returning((1, 1, 0, 0, facts["threads_per_block"])),
            unload_module=nothing,
            get_device_properties=returning(Properties()),
        ),
    }
    for name, member in members.items():
        setattr(importlib.import_module("triton.backends.nvidia.driver").CudaDriver, name, member)
    tuner = triton.runtime.autotuner.Autotuner
    tuner.do_bench = property(returning(measure), nothing)
    # These times are no measurements, so they must not reach Triton's own folder.
    tuner.check_disk_cache = lambda tuner, key, configs, tune: tune()

"""Answer for `torch.cuda` and `torch.accelerator`, in a CPU or a CUDA build of torch."""

import contextlib
import sys
from types import FunctionType
from typing import Any

from aot.compilers.interface import wrap
from aot.compilers.standin.device import StandIn, UnansweredQuery, nothing, returning

_PROPERTIES = {
    "name": "name",
    "major": "major",
    "minor": "minor",
    "multi_processor_count": "multiprocessors",
    "total_memory": "memory",
    "L2_cache_size": "l2_cache",
    "warp_size": "warp_size",
    "is_integrated": "is_integrated",
    "max_threads_per_block": "threads_per_block",
    "max_threads_per_multi_processor": "threads_per_multiprocessor",
    "regs_per_multiprocessor": "registers_per_multiprocessor",
    "shared_memory_per_block": "shared_memory_per_block",
    "shared_memory_per_block_optin": "shared_memory_opt_in",
    "shared_memory_per_multiprocessor": "shared_memory_per_multiprocessor",
}
_NO_TIMES = "Nothing runs, so nothing can be timed. Turn off autotuning and benchmarks."


class _UnansweredProperty(UnansweredQuery, AttributeError):
    """With this, `getattr` gives its default."""


class _Properties:
    """Look each property up when it is read, so that only those in use are assumed or refused."""

    def __init__(self, device: StandIn) -> None:
        self._device = device

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        query = f"torch.cuda.get_device_properties().{name}"
        try:
            return self._device.fact(_PROPERTIES.get(name, ""), query)
        except UnansweredQuery as error:
            raise _UnansweredProperty(*error.args) from None


def patch(device: StandIn, torch: Any) -> None:
    def select(which: Any = None) -> None:
        device.check_index(torch.cuda._get_device_index(which, optional=True, allow_cpu=True))

    def properties(device: Any = None) -> _Properties:
        select(device)
        return only_properties

    def exchange(index: int) -> int:
        device.check_index(index)
        return 0

    def initialize() -> None:
        """Pass torch's C++ side, and stop every function of `torch.cuda` that has no answer."""
        caller = sys._getframe(1)
        if caller.f_globals.get("__name__", "").startswith("torch.cuda"):
            while caller.f_back and caller.f_back.f_globals["__name__"].startswith("torch.cuda"):
                caller = caller.f_back
            device.refuse(f"torch.cuda.{caller.f_code.co_name}")

    def memory(*args: object, **keywords: object) -> tuple[int, ...]:
        return tuple(device.fact(one, "mem_get_info") for one in ("free_memory", "memory"))

    only_properties = _Properties(device)
    classes = _classes(device, torch)
    stream = classes["Stream"]()
    shared = {
        "is_available": returning(True),
        "device_count": returning(1),
        "current_stream": returning(stream),
        **dict.fromkeys(("synchronize", "set_stream", "empty_cache"), nothing),
        **dict.fromkeys(("reset_peak_memory_stats", "reset_accumulated_memory_stats"), nothing),
    }
    replacements = shared | classes
    replacements |= {
        "_lazy_init": initialize,
        "init": nothing,
        "current_device": returning(0),
        "set_device": lambda device: select(device),
        "_exchange_device": exchange,
        "_maybe_exchange_device": returning(0),
        "get_device_properties": properties,
        "mem_get_info": memory,
        # The CPU's generator makes the random numbers.
        "get_rng_state": lambda device="cuda": torch.get_rng_state(),
        "set_rng_state": lambda new_state, device="cuda": torch.set_rng_state(new_state),
        "default_stream": returning(stream),
        "stream": lambda stream: contextlib.nullcontext(),
        "graph": lambda *args, **keywords: contextlib.nullcontext(),
        "graph_pool_handle": returning((0, 0)),
        "is_current_stream_capturing": returning(False),
    }
    # The submodules hold their own references to these.
    modules = [one for name, one in list(sys.modules.items()) if name.startswith("torch.cuda")]
    for name, replacement in replacements.items():
        original = getattr(torch.cuda, name)
        for module in modules:
            if vars(module).get(name) is original:
                setattr(module, name, _distinct(replacement))
    for name in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, _distinct(nothing))
    torch._C._cuda_getCurrentRawStream = returning(0)
    accelerator = shared | {
        "current_accelerator": returning(torch.device("cuda")),
        "current_device_index": returning(0),
        "set_device_index": select,
        "get_memory_info": memory,
    }
    for name, replacement in accelerator.items():
        setattr(torch.accelerator, name, _distinct(replacement))
    torch.cuda.use_mem_pool = contextlib.contextmanager(lambda *args, **keywords: (yield))
    torch.Stream, torch.Event = classes["Stream"], classes["Event"]
    _patch_generators(torch)
    if torch.distributed.is_available():
        wrap(torch.distributed.distributed_c10d, "_new_process_group_helper", _group_over_gloo)


def _group_over_gloo(
    original: Any, size: int, rank: int, ranks: Any, backend: Any, *args: Any, **keywords: Any
) -> Any:
    """The tensors are in host memory, so Gloo does NCCL's work."""
    if "nccl" in backend or backend == "undefined":
        backend = "gloo"
        keywords |= {"backend_options": None}
    return original(size, rank, ranks, backend, *args, **keywords | {"device_id": None})


def _patch_generators(torch: Any) -> None:
    real = torch.Generator

    def make(kind: type, device: Any = "cpu") -> Any:
        return real.__new__(on_device) if torch.device(device).type == "cuda" else real(device)

    def set_state(generator: Any, state: Any) -> Any:
        seed, generator.offset = state.view(torch.uint64).tolist()
        return generator.manual_seed(seed)

    def get_state(generator: Any) -> Any:
        state = [generator.initial_seed(), generator.offset]
        return torch.tensor(state, dtype=torch.uint64, device="cpu").view(torch.uint8)

    # The CPU's generator makes the numbers. The state is CUDA's, which kernels are seeded from.
    members = {"device": torch.device("cuda", 0), "get_state": get_state, "set_state": set_state}
    members["get_offset"] = lambda generator: generator.offset
    members["set_offset"] = lambda generator, offset: setattr(generator, "offset", offset)
    on_device = type("Generator", (real,), members | {"offset": 0})
    factory = {"__call__": make, "__instancecheck__": lambda kind, one: isinstance(one, real)}
    torch.Generator = type("GeneratorType", (type(real),), factory)("Generator", (real,), {})
    torch.cuda.default_generators = (torch.Generator("cuda"),)


def _distinct(value: Any) -> Any:
    """Copy a function. Importing `torch._dynamo` fails if two of torch's are the same object."""
    if isinstance(value, type):
        return value
    return FunctionType(
        value.__code__, value.__globals__, None, value.__defaults__, value.__closure__
    )


def _classes(device: StandIn, torch: Any) -> dict[str, Any]:
    class Event:
        __init__ = record = wait = synchronize = nothing
        query = returning(True)
        elapsed_time = device.refusal("torch.cuda.Event.elapsed_time", _NO_TIMES)

    class Stream(contextlib.nullcontext[None]):
        cuda_stream = device_index = 0
        device = torch.device("cuda", 0)
        wait_event = wait_stream = synchronize = nothing
        query, is_capturing = returning(True), returning(False)
        __cuda_stream__ = returning((0, 0))

        def __init__(self, *args: object, **keywords: object) -> None:
            super().__init__(self)  # type: ignore[call-overload]

        def record_event(self, event: Event | None = None) -> Event:
            return event or Event()

    class CUDAGraph:
        __init__ = capture_begin = capture_end = replay = reset = nothing
        pool = returning((0, 0))

    class MemPool:
        __init__, id, snapshot = nothing, (0, 0), returning([])

    classes = {kind.__name__: kind for kind in (Event, Stream, CUDAGraph, MemPool)}
    return classes | {"ExternalStream": Stream}

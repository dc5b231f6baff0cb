"""Start the cache when a compiler is imported, so that other Python programs pay almost nothing."""

import functools
import os
from collections.abc import Callable

from aot.base.import_hook import after_import
from aot.cache import PREPARED_VARIABLE, check_in, is_wrapped_here
from aot.compilers import COMPILERS

# The libraries whose own caches travel in a release, by the module that chooses the folder.
GRAPH_CACHES = {
    "torch._inductor.runtime.cache_dir_utils": "torch",
    "vllm.envs": "vllm",
    "deep_gemm": "DeepGEMM",
    "vllm.third_party.deep_gemm": "DeepGEMM",
}


def activate() -> None:
    """Use the environment's settings: now, or when a compiler has been imported."""
    check_in()
    if arch := os.environ.get("AOT_JIT_ARCH"):
        from aot.compilers import standin

        standin.start(arch)  # A program may use torch's GPU before it imports a compiler.
    if PREPARED_VARIABLE not in os.environ or not is_wrapped_here():
        from aot.cache import surroundings

        surroundings.prepare_here()
    for name, (module, _) in COMPILERS.items():
        if module:
            after_import(module, _starter(name))
    after_import("vllm.envs", _keep_vllms_key)
    after_import("ray.job_config", _reach_ray)
    # What a library keeps in a dry run does not come from a GPU, and must never be served to one.
    if not arch and (os.environ.get("AOT_JIT_RECORD") or os.environ.get("AOT_JIT_RELEASE")):
        for module, name in GRAPH_CACHES.items():
            after_import(module, _graph_starter(name))


def _keep_vllms_key(envs: object) -> None:
    """vLLM keys its graphs on CUDA_HOME, so it gets the user's own, and not nvcc's wrapper's."""
    own, home = os.environ.get("AOT_OWN_CUDA_HOME"), os.environ.get("CUDA_HOME")
    if own is not None and os.path.isdir(f"{home}/aot-bin"):
        getattr(envs, "environment_variables", {})["CUDA_HOME"] = lambda: own or None


@functools.cache
def _reach_ray(module: object) -> None:
    from aot.cache import clusters

    clusters.reach_ray(module)


@functools.cache
def _starter(name: str) -> Callable[[object], None]:
    def start(module: object) -> None:
        from aot.cache import process

        process.start(name)

    return start


@functools.cache
def _graph_starter(name: str) -> Callable[[object], None]:
    def start(module: object) -> None:
        from aot.cache import process

        process.use_graph_cache(name, module)

    return start

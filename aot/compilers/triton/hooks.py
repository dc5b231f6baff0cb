"""Replace Triton's `compile`, its tuners' measurements and its calls of gcc with hooks."""

import functools
import platform
import sysconfig
import threading
import types
from pathlib import Path
from typing import Any

from triton import knobs
from triton.compiler import compiler, errors
from triton.runtime import autotuner, build

from aot.base.digests import digest, digest_json
from aot.base.import_hook import after_import
from aot.compilers.interface import Cache, Kind, Result, wrap
from aot.compilers.triton import kernel, tuning
from aot.model.arch import HOST

# A tuner passes over the candidates that raise these.
_INVALID_CANDIDATE = errors.CompileTimeAssertionFailure, autotuner.PTXASError
_tuners = threading.local()


def install(cache: Cache) -> None:
    # Libraries and kernels hold this function under names of their own, so its code is replaced.
    function = compiler.compile
    original = types.FunctionType(function.__code__, vars(compiler), None, function.__defaults__)
    compiler._aot_compile = functools.partial(_watch, cache, original)
    function.__code__ = _compile_through_the_cache.__code__

    tuner = autotuner.Autotuner
    wrap(tuner, "check_disk_cache", functools.partial(_tune, cache))
    tuner.cache_results = property(lambda self: not knobs.runtime.interpret, lambda self, on: None)

    def hook_inductor(module: Any) -> None:
        hook = functools.partial(tuning.benchmark_all_configs, cache)
        wrap(module.CachingAutotuner, "benchmark_all_configs", hook)
        wrap(module.CachingAutotuner, "recheck_autotune_cache", tuning.recheck_autotune_cache)

    after_import("torch._inductor.runtime.triton_heuristics", hook_inductor)
    wrap(build, "get_cache_manager", _without_hits)
    wrap(build, "_build", functools.partial(_build_module, cache))


def _compile_through_the_cache(src: Any, target: Any, options: Any, _env_vars: Any) -> Any:
    return globals()["_aot_compile"](src, target, options, _env_vars)


def _watch(cache: Cache, original: Any, source: Any, *args: Any) -> Any:
    try:
        return _compile(cache, original, source, *args)
    except Exception as error:
        is_normal = vars(_tuners).get("is_running") and isinstance(error, _INVALID_CANDIDATE)
        if isinstance(source, compiler.ASTSource) and not is_normal:
            cache.failed(kernel.kernel_name(source.fn), error)
        raise


def _compile(cache: Cache, original: Any, source: Any, target: Any, asked: Any, env: Any) -> Any:
    if not isinstance(source, compiler.ASTSource):
        cache.bypass("triton", Path(str(source)).name, "it is compiled from a file of IR")
        return original(source, target, asked, env)
    timer = compiler.CompileTimer()
    backend = compiler.make_backend(target or compiler.driver.active.get_current_target())
    options = backend.parse_options(dict(asked or {}, **source.parse_options()))
    env = compiler.get_cache_invalidating_env_vars() if env is None else env
    if reason := kernel.why_uncacheable(backend, options, env):
        cache.bypass("triton", kernel.kernel_name(source.fn), reason)
        return original(source, target, asked, env)
    pending = kernel.PendingKernel(source, backend, options, env)
    timer.finished_ir_initialization()
    if not cache.serve(pending):
        pending.compile()
    timer.stage_finished("cubin")
    compiled = pending.finish()
    if listener := knobs.compilation.listener:
        files = {"metadata": compiled.metadata._asdict(), "metadata_group": compiled.metadata_group}
        listener(src=source, **files, times=timer.end(), cache_hit=pending.is_hit)
    return compiled


def _tune(cache: Cache, original: Any, tuner: Any, *args: Any) -> bool:
    _tuners.is_running = True
    try:
        return tuning.check_disk_cache(cache, tuner, *args)
    finally:
        _tuners.is_running = False


def _without_hits(original: Any, key: str) -> Any:
    """Triton's own folder would hide a C module from the store and from a record."""
    folder = original(key)
    folder.get_file = lambda name: None
    return folder


class _Module(Result):
    compiler, arch = "triton", HOST
    kind: Kind = "internal"


def _build_module(
    cache: Cache, original: Any, name: str, source: str, *args: Any, **more: Any
) -> str:
    folder, _, _, *flags = args
    suffix = sysconfig.get_config_var("EXT_SUFFIX")
    module = _Module(lambda: {"module": Path(original(name, source, *args, **more)).read_bytes()})
    module.kernel = f"triton.{name}"
    module.fields = {
        "source": f"#{digest(Path(source).read_bytes())}",
        "options": f"#{digest_json([flags, more])}",
        "python": suffix,
        "libc": " ".join(platform.libc_ver()),
    }
    if not cache.serve(module):
        module.compile()
    (path := Path(folder, name + suffix)).write_bytes(module.files["module"])
    return str(path)

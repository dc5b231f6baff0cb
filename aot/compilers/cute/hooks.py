"""Replace the DSL's methods with hooks. A library may hold `cute.compile` under any name.

    generate_mlir                    one `Invocation`, which traces
        compile_and_cache
            Compiler.compile         one `PendingModule`: IR to the lowered module
            Compiler.jit             the lowered module to code in memory

The DSL always builds its own callable around the code, so a hit behaves as a compile does.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

from aot.compilers.cute import dsl as adapter
from aot.compilers.cute import internals
from aot.compilers.cute.call import Invocation, has_only_known_text
from aot.compilers.cute.internals import BaseDSL, Compiler, Interruption
from aot.compilers.cute.pending import Engine, PendingModule, parse_module
from aot.compilers.interface import Cache, run_front_end, wrap
from aot.errors import AotError


class _Current(threading.local):
    arguments_text = ""  # what the DSL has just added to an entry's name
    is_watched = False
    call: Invocation | None = None
    pending: PendingModule | None = None

    @contextlib.contextmanager
    def holding(self, **values: object) -> Iterator[None]:
        before = {name: getattr(self, name) for name in values}
        vars(self).update(values)
        try:
            yield
        finally:
            vars(self).update(before)


_current = _Current()


class Uncompiled:
    """What `cute.compile` returns in a dry run. Calling it does nothing."""

    def __init__(self, kernel: str) -> None:
        self._kernel = kernel

    def __call__(self, *args: object, **keywords: object) -> None:
        pass

    def to(self, device: object = None) -> "Uncompiled":
        return self

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"with --arch nothing is compiled, and the program asked for the {name!r} of "
            f"{vars(self).get('_kernel')}. If that is for a disk cache, turn the cache off."
        )


def install(cache: Cache) -> None:
    wrap(BaseDSL, "mangle_name", _mangle_name)
    wrap(BaseDSL, "_func", functools.partial(_watch, cache))
    wrap(internals.CompileCallable, "_compile", functools.partial(_watch, cache))
    wrap(BaseDSL, "generate_mlir", functools.partial(_generate, cache))
    wrap(BaseDSL, "compile_and_cache", _compile_and_cache)
    wrap(Compiler, "compile", functools.partial(_lower, cache))
    wrap(Compiler, "jit", _make_engine)
    for owner in (internals.CuTeDSL, internals.CuteExperimentalDSL):
        if "_device_func" in vars(owner):
            wrap(owner, "_device_func", functools.partial(_device_function, cache))
    # A callable that was compiled here has the attribute itself, and never gets this far.
    internals.JitCompiledFunction.ir_module = module = functools.cached_property(parse_module)
    module.__set_name__(internals.JitCompiledFunction, "ir_module")


def _watch(cache: Cache, original: Any, owner: Any, function: Any, /, *a: Any, **k: Any) -> Any:
    """Tell the cache if the outermost call fails, which it may before its trace has begun."""
    if _current.is_watched:
        return original(owner, function, *a, **k)
    _current.is_watched = True
    try:
        return run_front_end(original, owner, function, *a, **k)
    except Exception as error:
        named = function if hasattr(function, "__qualname__") else type(function)
        cache.failed(f"{named.__module__}.{named.__qualname__}".removesuffix(".__call__"), error)
        raise
    finally:
        _current.is_watched = False


def _mangle_name(original: Any, dsl: Any, name: str, args: Any, parameters: Any) -> Any:
    whole = original(dsl, name, args, parameters)
    _current.arguments_text = whole.removeprefix(original(dsl, name, (), parameters))
    if _current.call is None or all(map(has_only_known_text, args)):
        return whole
    # No argument is spelled again, because that can add operations to the IR.
    stored = original(dsl, name, [type(args[0]).__name__], parameters)
    _current.call.rename_kernel(stored, whole)
    return stored


def _generate(cache: Cache, original: Any, /, *args: Any, **more: Any) -> Any:
    call, _current.arguments_text = Invocation(args, more, _current.arguments_text), ""
    reason = call.why_uncacheable()
    # The DSL reads this variable only at its import, which may have been before the cache's start.
    if os.environ.get("CUTE_DSL_DISABLE_FILE_CACHING") == "1":
        call.dsl.envar.disable_file_caching = True
    try:
        # A plain call comes here at each launch, so its bypass is counted when it compiles.
        if reason and call.compile_only:
            _check(functools.partial(cache.bypass, "cute", call.kernel, reason))
            with _current.holding(call=None, pending=None):
                return original(*args, **more)
        with _current.holding(call=call, pending=None):
            return original(*(call.given | {"function_name": call.symbol}).values(), **more)
    except Interruption as stop:
        call.dsl.post_compilation_cleanup()
        if stop.args:
            raise stop.args[0] from None
    if call.is_probe:
        return adapter.UNCOMPILED_PROBE
    return Uncompiled(call.kernel) if call.compile_only else None


def _check(ask: Any) -> None:
    """Leave the DSL if the cache refuses the compile, or if this is a dry run."""
    try:
        goes_on = ask()
    except AotError as error:
        raise Interruption(error) from None
    if not goes_on:
        raise Interruption


def _device_function(cache: Cache, original: Any, dsl: Any, body: Any, /, *a: Any, **k: Any) -> Any:
    cache.bypass("cute", f"{body.__module__}.{body.__qualname__}", "it is a device function")
    return original(dsl, body, *a, **k)


def _compile_and_cache(original: Any, dsl: Any, module: Any, /, *args: Any, **more: Any) -> Any:
    if (call := _current.call) is None:
        return original(dsl, module, *args, **more)
    if call.options.enable_tvm_ffi:
        _reuse_ffi_engines()
    pending, (*before, make) = PendingModule(call, module), args
    make, no_files = functools.partial(pending.make_function, make), dsl.envar.disable_file_caching
    try:
        with _current.holding(pending=pending):
            return original(dsl, module, *before, make, **more)
    finally:
        dsl.envar.disable_file_caching = no_files


def _lower(cache: Cache, original: Any, self: Any, module: Any, *args: Any, **more: Any) -> Any:
    run_passes = functools.partial(original, self, module, *args, **more)
    call, pending = _current.call, _current.pending
    if call is None or pending is None or pending.module is not module:
        return run_passes()
    if not (reason := call.why_uncacheable()):
        try:
            pending.read(args[0] if args else more["pipeline"], run_passes)
        except (ValueError, LookupError, OSError) as error:
            reason = str(error)
    if reason:
        _check(functools.partial(cache.bypass, "cute", call.kernel, reason))
        return run_passes()
    _check(functools.partial(cache.serve, pending))
    return module


def _make_engine(
    original: Any, self: Any, module: Any, opt_level: int = 2, shared_libs: Any = ()
) -> Any:
    def jit(module: Any) -> Any:
        return original(self, module, opt_level, shared_libs)

    # The DSL's own file cache answers a plain call with a module of its own.
    if _current.pending is None or _current.pending.module is not module:
        return jit(module)
    return _current.pending.make_engine(list(shared_libs), jit)


@functools.cache
def _reuse_ffi_engines() -> None:
    """Keep the DSL from generating an object again for TVM-FFI, when it has been given one."""
    import tvm_ffi
    from cutlass.cutlass_dsl.tvm_ffi_provider import TVMFFIJitCompiledFunctionBase

    def create(original: Any, compiled: Any) -> Any:
        if not isinstance(compiled.engine, Engine):
            return original(compiled)
        compiled.engine = engine = compiled.engine.binary
        entry = engine.lookup(f"__tvm_ffi_{compiled.function_name}")
        return tvm_ffi.Function.__from_extern_c__(entry, keep_alive_object=engine)

    wrap(TVMFFIJitCompiledFunctionBase, "_create_tvm_ffi_function", create)

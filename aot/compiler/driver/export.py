"""Compile one variant with the DSL, and write its object file."""

import inspect
import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import cutlass
import cutlass.cute as cute
from cutlass.cute import runtime

from aot.compiler import standin
from aot.compiler.driver import dsl
from aot.compiler.driver.binding import Binder, Refusal, dsl_type, parameters
from aot.compiler.driver.capture import Replay, capture
from aot.compiler.driver.captured_args import Place
from aot.compiler.driver.dsl.options import compiler_with
from aot.compiler.driver.offsets import find_limits
from aot.model import conditions
from aot.model.recipe import Recipe
from aot.model.spec import INT32_MAX, Scalar, Signature, Tensor, Variant


def compile_recipe(recipe: Recipe, path: Path) -> list[str]:
    """Write the object to `path` and its limits beside it, and return warnings."""
    variant = recipe.variant
    binder = Binder(variant, recipe.context.sources)
    what = variant.entry.name
    function = binder.load(variant.entry)
    if variant.kind == "expr":
        kernel = binder.call(function, what, {"signature": variant.signature})
        export(kernel, kernel.exported, variant.arch, recipe.symbol, path, own=variant.options)
        return _unbound(variant, binder)
    if variant.kind == "capture":
        return _compile_capture(recipe, function, binder, path)
    if variant.kind == "factory" or inspect.isclass(function):
        function = binder.call(function, what, {})
        what = f"what {what} returns" if variant.kind == "factory" else f"{what}.__call__"

    taken = parameters(function, what)
    names = [arg.name for arg in variant.signature.args]
    if extra := [name for name in names if name not in taken]:
        raise Refusal(
            f"args has {extra[0]!r}, and {what} has no such parameter. "
            f"Rename it to one of: {', '.join(taken)}."
        )

    def body(*args: Any) -> None:
        binder.call(function, what, dict(zip([*names, "stream"], args, strict=True)))

    long = _long_places(variant)
    launches = export(
        body, variant.signature, variant.arch, recipe.symbol, path, long, own=variant.options
    )
    return _review(variant, binder, what, launches, "stream" in taken)


def _compile_capture(recipe: Recipe, adapter: Any, binder: Binder, path: Path) -> list[str]:
    variant, signature = recipe.variant, recipe.variant.signature
    captured = capture(adapter, variant.entry.name, binder, variant.arch)
    names = [arg.name for arg in signature.args]
    fakes = dict(zip(names, _fakes(signature, variant.arch), strict=True))
    replay = Replay(captured, variant, fakes, binder)
    long = replay.long | _long_places(variant)
    launches = export(
        replay,
        signature,
        variant.arch,
        recipe.symbol,
        path,
        long,
        captured.options,
        variant.options,
    )
    review = _review(variant, binder, captured.name, launches, bool(replay.streams))
    return replay.warnings + review + standin.notes()


def _review(variant: Variant, binder: Binder, what: str, launches: bool, stream: bool) -> list[str]:
    """Return warnings about a compiled function. `stream` says whether it takes a stream."""
    if launches and variant.arch == "host":
        raise Refusal(f"{what} launches a GPU kernel, so it cannot run on host. Remove that arch.")

    warnings = []
    if variant.arch != "host" and not launches:
        warnings.append(f"{what} launches no GPU kernel. Call .launch(...) on a @cute.kernel.")
    if launches and not stream:
        warnings.append(
            f"{what} has no parameter `stream`, so it ignores the caller's stream. "
            "Add one, and pass it to launch()."
        )
    if variant.storage and "storage" not in binder.used:
        warnings.append(f"{what} has no parameter `storage`, so the struct is unused.")
    return warnings + _unbound(variant, binder)


def _unbound(variant: Variant, binder: Binder) -> list[str]:
    return [f"unbound:{name}" for name in variant.values if name not in binder.used]


def export(
    body: Callable[..., None],
    signature: Signature,
    arch: str,
    symbol: str,
    path: Path,
    long: Collection[Place] = (),
    options: dsl.Options = "",
    own: Mapping[str, str] | None = None,
) -> bool:
    """Compile `body(*args, stream)`, and return whether it launches on a GPU.

    `options` are a captured library's, and `own` the manifest's.
    """
    fakes, limits = _fakes(signature, arch, long), []

    def traced(*args: Any) -> None:
        body(*args)
        # A wide signature is an expression's, whose kernel computes its own 64-bit addresses.
        limits.extend([] if signature.wide else find_limits(signature, fakes))

    if arch != "host":
        fakes.append(runtime.make_fake_stream(use_tvm_ffi_env_stream=True))

    # The DSL takes an export's parameters from its function's own. With this function in front
    # they are exactly the manifest's, in its order, and all else stays a Python value.
    names = ", ".join(f"a{index}" for index in range(len(fakes)))
    scope = {"body": traced, "__name__": __name__}
    exec(f"def launch({names}): body({names}{', None' if arch == 'host' else ''})", scope)
    launch = cute.jit(preprocess=False)(scope["launch"])

    compiler = compiler_with(options, {**(own or {}), **_fixed_options(arch, path.parent)})
    code, launches = dsl.compile_object(compiler, launch, fakes, symbol)
    if any(not conditions.names(limit) for limit in limits):
        raise Refusal(
            f"a tensor has more than {INT32_MAX} elements, and the kernel computes its offsets "
            "in 32 bits. Use Int64 for them."
        )
    path.with_name("limits.json").write_text(json.dumps(limits))
    path.write_bytes(code)
    return launches


def _fixed_options(arch: str, folder: Path) -> dict[str, str]:
    """Return the options that the build decides. Any file that the DSL keeps goes to `folder`."""
    # The DSL applies this variable last.
    chosen = os.environ.get("CUTE_DSL_COMPILER_OPT", "")
    if found := re.search("cubin-chip|gpu-arch|host-target", chosen):
        raise Refusal(f"env.CUTE_DSL_COMPILER_OPT has {found[0]}, which `arch` sets. Remove it.")
    options = {"--enable-tvm-ffi": "", "--dump-dir": str(folder)}
    if arch != "host":
        options["--gpu-arch"] = arch
        if (folder / "keep").exists():
            options |= {"--keep-ptx": "", "--keep-cubin": ""}
    return options


def _fakes(signature: Signature, arch: str, long: Collection[Place] = ()) -> list[Any]:
    """Arguments to compile with. Sizes and strides in `long` are dynamic 64-bit integers."""
    divisors = conditions.divisibility(signature.require)
    sizes = {
        name: (cute.sym_int64 if signature.wide or name in long else cute.sym_int32)(
            divisibility=divisors.get(name, 1)
        )
        for name in signature.dimensions
    }
    return [
        dsl_type(arg.dtype)(0) if isinstance(arg, Scalar) else _fake_tensor(arg, sizes, arch, long)
        for arg in signature.args
    ]


def _fake_tensor(tensor: Tensor, sizes: dict[str, Any], arch: str, long: Collection[Place]) -> Any:
    dtype = dsl_type(tensor.dtype)
    shape = tuple(sizes[size] if isinstance(size, str) else size for size in tensor.shape)
    if tensor.order is None:
        strides = [*(cute.sym_int64() for _ in shape[1:]), 1]
    else:
        dense = runtime.make_fake_compact_tensor(dtype, shape, stride_order=tensor.order).stride
        strides = [
            cute.sym_int64(divisibility=stride)
            if (tensor.name, axis) in long and isinstance(stride, int) and stride > 1
            else stride
            for axis, stride in enumerate(dense)
        ]
    space = cutlass.AddressSpace.generic if arch == "host" else cutlass.AddressSpace.gmem
    return runtime.make_fake_tensor(
        dtype, shape, tuple(strides), memspace=space, assumed_align=tensor.align
    )


def _long_places(variant: Variant) -> set[Place]:
    """Return what `offsets: int64` widens: every dynamic dimension, and its stride."""
    tensors = variant.signature.tensors if variant.long_offsets else ()
    sizes = ((tensor.name, *size) for tensor in tensors for size in enumerate(tensor.shape))
    dynamic = [(name, axis, size) for name, axis, size in sizes if isinstance(size, str)]
    return {place for name, axis, size in dynamic for place in (size, (name, axis))}

"""Compile one variant with the DSL, and write its object file."""

import inspect
import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import cutlass.cute as cute
from cutlass.cute import runtime

from aot.compilers import standin
from aot.compilers.cute import dsl
from aot.compilers.cute.options import compiler_with
from aot.compilers.cute.traced import redirect_streams
from aot.compilers.cute.variants.binding import Binder, Refusal, entry_arguments
from aot.compilers.cute.variants.capture import Replay, capture
from aot.compilers.cute.variants.fakes import (
    OFFSETS,
    Place,
    long_places,
    make_fakes,
    traced_values,
    with_assumptions,
)
from aot.compilers.cute.variants.offsets import find_limits
from aot.compilers.cute.variants.recorded import RecordedEntry
from aot.formats.recipe import Recipe
from aot.model import conditions
from aot.model.spec import INT32_MAX, Signature
from aot.model.variant import Variant

_NOT_ON_HOST = "launches a GPU kernel, so it cannot run on host. Remove that arch."


def compile_recipe(recipe: Recipe, path: Path) -> list[str]:
    """Write the object to `path` and its limits beside it, and return warnings."""
    variant = recipe.variant
    binder = Binder(variant, recipe.context.sources)
    what = variant.entry.name
    if variant.kind == "recorded":
        entry = RecordedEntry(variant)
        given = variant.signature, variant.arch, recipe.symbol, path, long_places(variant)
        return _review(
            variant, binder, variant.entry.source, export(entry, *given, narrow=entry.narrow)
        )
    function = binder.load(variant.entry)
    if variant.kind == "expr":
        kernel = binder.call(function, what, {"signature": variant.signature})
        export(kernel, kernel.exported, variant.arch, recipe.symbol, path, own=variant.options)
        return _unbound(variant, binder)
    if variant.kind == "capture":
        return _compile_capture(recipe, function, binder, path)
    if variant.kind == "factory" or inspect.isclass(function):
        is_ours = variant.entry.source.startswith("aot.kernels.")
        function = binder.call(function, what, {"signature": variant.signature} if is_ours else {})
        what = f"what {what} returns" if variant.kind == "factory" else f"{what}.__call__"

    def body(*args: Any) -> None:
        values = traced_values(variant.signature, args[:-1])
        binder.call(function, what, entry_arguments(function, what, values, args[-1]))

    long = long_places(variant)
    launches = export(
        body, variant.signature, variant.arch, recipe.symbol, path, long, own=variant.options
    )
    return _review(variant, binder, what, launches)


def _compile_capture(recipe: Recipe, adapter: Any, binder: Binder, path: Path) -> list[str]:
    variant = recipe.variant
    captured = capture(adapter, variant.entry.name, binder, variant.arch)
    replay = Replay(captured, variant, binder)
    long = replay.long | long_places(replace(variant, signature=replay.signature))
    launches = export(
        replay,
        replay.signature,
        variant.arch,
        recipe.symbol,
        path,
        long,
        captured.options,
        variant.options,
        is_inferred=not variant.signature.args,
    )
    review = _review(variant, binder, captured.name, launches)
    return replay.warnings + review + standin.notes()


def _review(variant: Variant, binder: Binder, what: str, launches: bool) -> list[str]:
    """Return warnings about a compiled function."""
    if launches and variant.arch == "host":
        raise Refusal(f"{what} {_NOT_ON_HOST}")

    warnings = []
    if variant.arch != "host" and not launches:
        warnings.append(f"{what} launches no GPU kernel. Call .launch(...) on a @cute.kernel.")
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
    is_inferred: bool = False,
    narrow: Collection[str] = (),
) -> bool:
    """Compile `body(*args, stream)`, and return whether it launches on a GPU.

    `options` are a captured library's, and `own` the manifest's. `narrow` is for `find_limits`.
    """
    fakes, found = make_fakes(signature, arch, long), signature

    def traced(*args: Any) -> None:
        nonlocal found
        try:
            body(*args)
        except ValueError as error:
            # DSL 4.6.2 cannot trace a launch on the stream of a host variant, which is None.
            if arch == "host" and "cuda.launch_cfg.create" in str(error):
                raise Refusal(f"this {_NOT_ON_HOST}") from None
            raise
        # A wide signature is an expression's, whose kernel computes its own 64-bit addresses.
        if not signature.wide:
            limits = find_limits(signature, fakes, OFFSETS in long, narrow)
            found = replace(with_assumptions(signature, args), limits=tuple(limits))
            if arch != "host":
                redirect_streams(args[-1])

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
    if any(not conditions.names(limit) for limit in found.limits):
        raise Refusal(
            f"a tensor has more than {INT32_MAX} elements, and the kernel computes its offsets "
            "in 32 bits. Use Int64 for them."
        )
    # See `Signature.limited`.
    is_new = is_inferred or found.args != signature.args
    path.with_name("limits.json").write_text(
        json.dumps(found.to_json() if is_new else found.limits)
    )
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

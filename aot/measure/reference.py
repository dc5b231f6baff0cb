"""Generate a sample's inputs, and run the release's reference on them."""

import copy
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from aot.base.digests import digest_json
from aot.expr import program, syntax
from aot.expr.reference import Array, evaluate
from aot.formats.check import CheckSpec
from aot.measure.arrays import CheckError, convert, draw, storage_dtype
from aot.model import conditions
from aot.model.dtypes import Table
from aot.model.groups import as_tuples, nest, path_of
from aot.model.labels import Label
from aot.model.sizes import Sample, shape_of
from aot.model.spec import Absent, Derived, Scalar, Signature, Tensor
from aot.model.variant import Import, Variant

_REMEMBERED_BYTES = 2**30
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


@dataclass(frozen=True)
class Case:
    given: dict[str, Any]  # the inputs, and the outputs whose old contents count
    expected: dict[str, Array]  # without the outputs that the reference leaves open

    @property
    def size(self) -> int:
        return sum(
            np.asarray(one).nbytes for one in (*self.given.values(), *self.expected.values())
        )


class Cases:
    """Keeps recent cases, as layouts, architectures and tuning candidates share them."""

    def __init__(self) -> None:
        self._known: dict[str, Case] = {}
        self._path, self._folder = list(sys.path), ""

    def make(
        self,
        variant: Variant,
        labels: Mapping[str, Label],
        check: CheckSpec,
        folder: str,
        sample: Sample,
        seed: int,
    ) -> Case:
        """`folder` holds the check's sources."""
        functions = {str(one): self._load(one, check, folder) for one in check.imports}
        asked = {name for function in functions.values() for name in _parameters(function)}
        values = {**labels, **variant.values, "arch": variant.arch}
        if check.reference is None:
            asked |= {"expr", "broadcast"}
        values = {name: value for name, value in values.items() if name in asked}
        args = [
            [arg.name, arg.dtype, isinstance(arg, Tensor) and [arg.shape, arg.out, arg.strides]]
            for arg in variant.signature.args
        ]
        args += [list(vars(arg).values()) for arg in variant.signature.derived]
        key = digest_json([folder, check.to_json(), variant.kind, args, values, sample, seed])
        if key not in self._known:
            while sum(case.size for case in self._known.values()) > _REMEMBERED_BYTES:
                del self._known[next(iter(self._known))]
            self._known[key] = _make(variant, check, functions, values, sample, seed)
        return self._known[key]

    def _load(self, target: Import, check: CheckSpec, folder: str) -> Callable[..., Any]:
        assert check.sources is not None
        sources = check.sources
        if folder != self._folder:
            # Two manifests may each have a references.py.
            for name, module in list(sys.modules.items()) if self._folder else ():
                own = vars(module) if module else {}
                places = [own.get("__file__") or "", *(_search_path(own))]
                if any(place.startswith(self._folder) for place in places):
                    del sys.modules[name]
            roots = [os.path.normpath(os.path.join(folder, root)) for root in sources.roots]
            sys.path[:], self._folder = [*roots, *self._path], folder
            importlib.invalidate_caches()
            os.chdir(os.path.join(folder, sources.base))
        with _as_check_error(f"importing {target}", folder):
            found: Any = (
                _import_file(
                    sources.modules[target.source],
                    os.path.join(folder, sources.base, target.source),
                )
                if target.is_file
                else importlib.import_module(target.source)
            )
            for name in target.name.split("."):
                found = getattr(found, name)
            inspect.signature(found)
        function: Callable[..., Any] = found
        return function


def _search_path(module: Mapping[str, Any]) -> list[str]:
    # A namespace package recomputes its path, and fails if its parent is gone.
    path = module.get("__path__") or ()
    return [str(place) for place in getattr(path, "_path", path if isinstance(path, list) else ())]


def _import_file(name: str, path: str) -> Any:
    path = os.path.normpath(path)
    if name.rpartition(".")[0] or name not in sys.modules:
        module = importlib.import_module(name)
        if module.__file__ == path:
            return module
    elif getattr(sys.modules[name], "__file__", None) == path:
        return sys.modules[name]
    # Another module has this name, such as the standard library's for a statistics.py.
    alias = f"_aot_{digest_json(path)[:16]}"
    if alias not in sys.modules:
        spec = importlib.util.spec_from_file_location(alias, path)
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        sys.modules[alias] = module
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[alias]
            raise
    return sys.modules[alias]


@contextmanager
def _as_check_error(action: str, folder: str = "") -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except (CheckError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename.startswith(folder or os.getcwd())]
        place = f" at {os.path.relpath(own[-1].filename)}:{own[-1].lineno}" if own else ""
        advice = ". Install it where variants are verified" * isinstance(error, ImportError)
        message = f"{action} raised {type(error).__name__}{place}: {str(error)[:1000]}{advice}"
        raise CheckError(message) from None


def _make(
    variant: Variant,
    check: CheckSpec,
    functions: Mapping[str, Callable[..., Any]],
    values: Mapping[str, Any],
    sample: Sample,
    seed: int,
) -> Case:
    sizes, signature = sample.sizes, variant.signature
    outputs = [tensor for tensor in signature.tensors if tensor.out]
    if not outputs:
        raise CheckError("args has no output to compare. Give what the kernel writes `out: true`.")
    read = _parameters(functions[check.reference]) if check.reference else _read_by_expr(variant)
    given: dict[str, Any] = {}
    for arg in signature.args:
        if arg in outputs and path_of(arg.name)[0] not in read and arg.name not in check.inputs:
            continue
        rng = np.random.default_rng(int(digest_json([seed, sample, arg.name])[:16], 16))
        rule = check.inputs.get(arg.name, {})
        if "function" in rule:
            shape = shape_of(arg.shape, sizes) if isinstance(arg, Tensor) else ()
            known = {**sizes, **given, "rng": rng, "shape": shape}
            made = _call(rule["function"], functions[rule["function"]], known, values)
            array = convert(made, arg.dtype, shape, f"the {arg.name} of {rule['function']}")
        else:
            array = draw(arg, variant, sizes, rule, rng)
        for axis, stride in enumerate(arg.strides if isinstance(arg, Tensor) else ()):
            if stride == 0:
                array = np.broadcast_to(array.take([0], axis), array.shape)
        given[arg.name] = _plain(array) if isinstance(arg, Scalar) else array

    shapes = {tensor.name: shape_of(tensor.shape, sizes) for tensor in outputs}
    if check.reference:
        known = {**sizes, **_as_kernel_gets(signature, given, sizes)}
        result = _call(check.reference, functions[check.reference], known, values)
        if isinstance(result, dict):
            absent = {arg.name for arg in signature.absent}
            result = {name: value for name, value in result.items() if name not in absent}
        results = _by_name(result, list(shapes), check.reference)
    else:
        results = evaluate(
            variant, {**{n: np.broadcast_to(0, s) for n, s in shapes.items()}, **given}
        )
    expected = {
        out.name: convert(value, out.dtype, shapes[out.name], f"the reference's {out.name}")
        for out in outputs
        if (value := results[out.name]) is not None
    }
    return Case(given, expected)


def _as_kernel_gets(
    signature: Signature, given: Mapping[str, Any], sizes: Mapping[str, int]
) -> dict[str, Any]:
    """Return `given` in its groups, with None for absent tensors and with derived scalars.

    A value that names a stride is left out, because the reference's arrays are dense.
    """
    flat: dict[str, Any] = {}
    for arg in signature.declared:
        if isinstance(arg, Derived) and sizes.keys() >= {*conditions.names(arg.value)}:
            flat[arg.name] = conditions.evaluate(arg.value, sizes)
        elif isinstance(arg, Absent) or not arg.name.isidentifier():
            flat[arg.name] = copy.copy(given.get(arg.name))  # the reference may write to it
        elif arg.name in given:
            flat[arg.name] = given[arg.name]
    return {name: as_tuples(value) for name, value in nest(flat.items()).items()}


def _plain(scalar: Array) -> Any:
    return scalar.item() if scalar.dtype.kind in "iub" else float(scalar)


def _read_by_expr(variant: Variant) -> list[str]:
    trees = {name: syntax.parse(text) for name, text in variant.values["expr"]["map"]}
    return program.check(trees, variant.signature).inputs


def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(function).parameters)


def _call(
    name: str, function: Callable[..., Any], known: Mapping[str, Any], values: Mapping[str, Any]
) -> Any:
    """Bind by name: from `known`, else from the variant's values, else the default."""
    positional, named = [], {}
    for key, parameter in _parameters(function).items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if key in known:
            # A copy, as the function may write to it.
            value = known[key].copy() if isinstance(known[key], np.ndarray) else known[key]
        elif key in values:
            value = _decode(values[key], key)
        elif parameter.default is not parameter.empty:
            value = parameter.default
        else:
            raise CheckError(
                f"{name} has the parameter {key!r}, which is no argument, dimension, axis or "
                "param. Rename it, or give it a default."
            )
        if parameter.kind in _BY_NAME:
            named[key] = value
        else:
            positional.append(value)
    if any(one.kind is one.VAR_KEYWORD for one in _parameters(function).values()):
        arrays = {key: np.copy(v) if isinstance(v, np.ndarray) else v for key, v in known.items()}
        named = {**arrays, **named}
    with _as_check_error(name):
        return function(*positional, **named)


def _decode(value: Any, name: str) -> Any:
    match value:
        case list():
            return tuple(_decode(item, name) for item in value)
        case {"map": pairs}:
            return Table.of({key: _decode(item, name) for key, item in pairs})
        case {"dtype": dtype}:
            return storage_dtype(dtype).type
        case {"float": text}:
            return float(text)
        case dict():
            raise CheckError(
                f"{name} is code for the DSL, which NumPy cannot run. Do not ask for it."
            )
    return value


def _by_name(result: Any, outputs: list[str], reference: str) -> Mapping[str, Any]:
    if isinstance(result, tuple) or (isinstance(result, list) and len(outputs) > 1):
        results = dict(zip(outputs, result, strict=True)) if len(result) == len(outputs) else {}
    else:
        results = result if isinstance(result, dict) else {outputs[0]: result}
    if results.keys() != set(outputs) or all(value is None for value in results.values()):
        raise CheckError(
            f"{reference} must return {', '.join(outputs)}: an array, a tuple in that order, or a "
            "dict by name."
        )
    return results

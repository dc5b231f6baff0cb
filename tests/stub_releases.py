"""Releases whose variants launch nothing, and calls to make on them."""

import yaml
from stand_ins import FakeTensor, answering

import aot
from aot.builder.plan import plan
from aot.compilers.toolchain import find_installation
from aot.formats import checksummed
from aot.manifest import load
from aot.model.matching import TensorInfo
from aot.store import open_store


def apply(path, patch):
    """Paste a patch, as the manual says to."""
    manifest = yaml.safe_load(path.read_text()) | yaml.safe_load(patch["text"])
    path.write_text(yaml.safe_dump(manifest, sort_keys=False))


def release(project, text=None, limits=()):
    """Publish with variants that launch nothing, as only the choice among them matters here."""
    if text is not None:
        project.write("shift.yaml", "kernel: shift\nentry: kernels/shift.py:shift\n" + text)
    store = open_store(project.store, create=True)
    libraries = plan(load([project.folder]), find_installation().toolchain, lambda names: {})
    for library in libraries:
        for position, planned in enumerate(library.variants):
            stub = answering({planned.recipe.symbol: position}, project.root / "stub.o")
            own = [] if planned.recipe.variant.long_offsets else limits
            checksummed.write(store, planned.recipe.key, {"seconds": 0, "limits": own}, stub)
    result = project.build(jobs=1)
    assert result.compiled == 0
    return result


def tensor(*shape, dtype="float32", strides=None, address=4096):
    dense = TensorInfo(dtype, shape, (), 0).dense(range(len(shape))[::-1])
    return FakeTensor(dtype, shape, strides or dense, address)


def served(project, *args, **labels):
    try:
        project.open().get("shift", **labels)(*args)
    except aot.NoVariantError:
        return False
    return True


def both(spec, rest=""):
    return f"arch: host\nargs:\n  x: {{{spec}}}\n  y: {{{spec}, out: true}}\n{rest}"


FLAT, WIDE = "dtype: float32, shape: [n]", "dtype: float32, shape: [m, n]"

"""Tensors of more than 2**31 elements: each kernel gives the right value, or refuses the call.

The arrays are never filled, so they take address space and almost no memory.
"""

import json
import shutil

import numpy as np
import pytest
import yaml
from projects import Project

import aot
from aot.base.digests import canonical, digest
from aot.store import open_store, releases

KERNELS = """
import cutlass
import cutlass.cute as cute
from cutlass import Int64
from cutlass.cute.runtime import from_dlpack, make_fake_tensor


@cute.jit
def indexed(x, y):
    y[0] = x[x.shape[0] - 1, 5]


@cute.jit
def tiled(x, y):
    y[0] = cute.local_tile(x, (1, 8), (x.shape[0] - 1, 0))[0, 5]


@cute.jit
def by_hand(x, y):
    y[0] = (x.iterator + ((x.shape[0] - 1) * 4096 + 5)).load()


@cute.jit
def in_a_loop(x, y):
    for row in range(x.shape[0] - 1, x.shape[0]):
        y[0] = (x.iterator + row * 4096 + 5).load()


@cute.jit
def counted_rows(x, y):
    for row in range(x.shape[0] - 1, x.shape[0]):
        y[0] = (x.iterator + row * x.shape[1] + 5).load()


@cute.jit
def widened_late(x, y):
    y[0] = (x.iterator + Int64((x.shape[0] - 1) * 4096) + 5).load()


@cute.jit
def by_stride(x, y):
    y[0] = (x.iterator + (x.shape[0] - 1) * x.stride[0] + 5).load()


@cute.jit
def counted(x, y):
    y[0] = (x.iterator + (cute.size(x) - 4091)).load()


@cute.jit
def long_row(x, y):
    y[0] = x[Int64(x.shape[0] - 1), y.shape[0] + 4]


@cute.jit
def long_column(x, y):
    y[0] = x[x.shape[0] - 1, Int64(y.shape[0] + 4)]


@cute.jit
def long_by_hand(x, y):
    y[0] = (x.iterator + Int64(x.shape[0] - 1) * 4096 + (y.shape[0] + 4)).load()


def library(stride):
    y = make_fake_tensor(cutlass.Uint8, (cute.sym_int(),), (1,))
    step = cute.sym_int64(divisibility=16) if stride == "long" else 4096
    cute.compile(indexed, make_fake_tensor(cutlass.Uint8, (cute.sym_int(), 4096), (step, 1)), y)
"""
LONG = {"offsets": "int64"}
# By kernel: its keys, and the shape of x if it is not [m, 4096].
REFUSING = {
    **{name: {} for name in ("indexed", "tiled", "by_hand", "widened_late", "by_stride")},
    "long_column": {},
    "in_a_loop": {},
    "counted_rows": {"shape": ["m", "n"]},
    "counted": {},
    "counted.dynamic": {"shape": ["m", "n"]},
    "by_hand.long": LONG,
    "library.short": {"params": {"stride": "short"}},
}
SERVING = {
    **{name: {} for name in ("long_row", "long_by_hand")},
    **{f"{name}.long": LONG for name in ("indexed", "tiled", "by_stride", "counted")},
    "indexed.dynamic": {"shape": ["m", "n"]},
    "indexed.fixed": {"shape": [524296, 4096]},
    "library.long": {"params": {"stride": "long"}},
    "library.widened": {"params": {"stride": "short"}, **LONG},
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("offsets"))
    shutil.rmtree(project.folder)
    project.write("kernels.py", KERNELS)
    for name, keys in {**REFUSING, **SERVING}.items():
        keys, function = dict(keys), name.partition(".")[0]
        args = {
            "x": {"dtype": "uint8", "shape": keys.pop("shape", ["m", 4096])},
            "y": {"dtype": "uint8", "shape": ["k"], "out": True},
        }
        kind = "capture" if function == "library" else "entry"
        document = {"kernel": name, kind: f"kernels.py:{function}", "arch": "host", "args": args}
        project.write(f"{name}.yaml", yaml.safe_dump(document | keys))
    project.build()
    return project


def last_row(project, name, rows):
    x, y = np.zeros((rows, 4096), np.uint8), np.zeros(1, np.uint8)
    x[-1, 5] = 7
    project.open()[name](x, y)
    return y[0]


@pytest.mark.parametrize("name", SERVING)
def test_a_kernel_with_64_bit_offsets_reads_past_2_to_the_31(project, name):
    assert last_row(project, name, 524296) == 7


@pytest.mark.parametrize("name", REFUSING)
def test_a_kernel_with_32_bit_offsets_serves_up_to_its_limit_and_names_it(project, name):
    most = 524287 if name.startswith("counted") else 524288
    assert last_row(project, name, most) == 7
    with pytest.raises(aot.NoVariantError) as caught:
        last_row(project, name, most + 1)
    assert "computes offsets in 32 bits, so it needs m * " in str(caught.value)
    assert f"<= 214748364{8 - most % 2}" in str(caught.value)
    assert f"add `offsets: int64` to {name}.yaml" in str(caught.value)


def test_audit_warns_of_a_release_that_was_built_without_limits(project):
    store = open_store(project.store)
    report = project.json("audit")
    assert report["warnings"] == []

    # The same release, as cute-aot 0.2 recorded it.
    release = report["release"]
    (index,) = json.loads(store.get(releases.index_key(release)))["platforms"]
    index["format"] = 1
    index["kernels"] = [kernel for kernel in index["kernels"] if kernel["name"] == "indexed"]
    library = index["kernels"][0]["libraries"]["host"]
    recipes = json.loads(releases.read_blob(store, release, "recipes", library["recipes"]))
    del recipes["variants"][0]["limits"]
    library["recipes"] = digest(canonical(recipes))
    old = digest(canonical(index))
    shutil.copytree(project.store / "releases" / release, project.store / "releases" / old)
    store.put(releases.blob_key(old, "recipes", library["recipes"]), canonical(recipes))
    store.put(releases.index_key(old), canonical(index))
    (warning,) = project.json("audit", old)["warnings"]
    assert "indexed was built by an older cute-aot, so its 32-bit offsets may wrap" in warning

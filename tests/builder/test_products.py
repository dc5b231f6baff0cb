"""A product of sizes is right, or the call is refused. The arrays take almost no memory."""

import shutil

import numpy as np
import pytest
import yaml
from projects import Project

import aot
from aot.model import conditions
from aot.store import open_store, releases
from aot.store.provenance import read_provenance

PRELUDE = """
import cutlass
import cutlass.cute as cute
from cutlass import Int32, Int64, Uint32
"""
# By kernel: a body that has m, n = x.shape, and the value that it leaves in y[0].
NARROW = {
    "product": ("y[0] = Int64(m * n)", "m * n"),
    "scaled": ("y[0] = Int64(m * 40000)", "m * 40000"),
    "shifted": ("y[0] = Int64((m << 15) + m * 7232)", "m * 40000"),
    "quotients": ("y[0] = Int64(cute.ceil_div(m, 2) * (n // 2) * 4)", "-(-m // 2) * n * 2"),
    "least": ("y[0] = Int64(cutlass.min(m, 99999) * n)", "m * n"),
    "of_shape": ("y[0] = Int64(cute.size(x.shape))", "m * n"),
    "of_layout": ("y[0] = Int64(cute.size(cute.make_layout((m, n))))", "m * n"),
    "cut": ("y[0] = Int64(Int32(Int64(m) * n))", "m * n"),
    "by_stride": ("y[0] = Int64(Int32(x.stride[0]) * m)", "m * n"),
    "flat_index": ("for i in range(m - 1, m):\n        y[0] = Int64(i * n + (n - 1))", "m * n - 1"),
    "chosen": ("k = n\n    if m > 9:\n        k = m\n    y[0] = Int64(k * n)", "m * n"),
    "own_view": (
        "view = cute.make_tensor(x.iterator, cute.make_layout((m, n), stride=(n, 1)))\n"
        "    y[0] = Int64(view[m - 1, n - 1])",
        "7",
    ),
}
WIDE = {
    "widened": ("y[0] = Int64(m) * n", "m * n"),
    "summed": ("y[0] = Int64(m + n) + cutlass.min(m, 64) * n", "m + n + min(m, 64) * n"),
    "branches": (
        "if Int64(m) * n < 2**31:\n        y[0] = Int64(m * n)\n"
        "    else:\n        y[0] = Int64(m) * n",
        "m * n",
    ),
    "hashed": (
        "for i in range(m - 1, m):\n        y[0] = Int64(Uint32(i * 747796405))",
        "(m - 1) * 747796405 % 2**32",
    ),
}
ON_A_GPU = """
@cute.kernel
def kernel(x, y, rows, wide: cutlass.Constexpr):
    block = cute.arch.block_idx()[0]
    if cutlass.const_expr(wide):
        y[0] = Int64(block) * 128 + Int64(rows) * x.shape[1]
    else:
        y[0] = Int64(block * cute.arch.block_dim()[0] + cute.arch.thread_idx()[0])
        y[1] = Int64(rows * rows)

@cute.jit
def launched(x, y, wide):
    blocks = Int64(x.shape[0]) * x.shape[1] // 128
    kernel(x, y, x.shape[0], wide).launch(grid=(blocks, 1, 1), block=(128, 1, 1))
"""
ARGS = {
    "x": {"dtype": "int8", "shape": ["m", "n"]},
    "y": {"dtype": "int64", "shape": [2], "out": True},
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("products"))
    shutil.rmtree(project.folder)
    functions = [
        f"@cute.jit\ndef {name}(x, y):\n    m, n = x.shape\n    {body}\n"
        for name, (body, _) in (NARROW | WIDE).items()
    ]
    project.write("kernels.py", "\n".join([PRELUDE, *functions, ON_A_GPU]))
    documents = {name: {"arch": "host"} for name in NARROW | WIDE}
    documents["product"] = {"arch": "host", "offsets": "int64"}
    documents["launched"] = {"arch": "sm_90a", "matrix": {"wide": [False, True]}}
    for name, keys in documents.items():
        document = {"kernel": name, "entry": f"kernels.py:{name}", "args": ARGS, **keys}
        project.write(f"{name}.yaml", yaml.safe_dump(document))
    project.release = project.build().release
    return project


def check(project, name, m, n=40000):
    x, y = np.zeros((m, n), np.int8), np.zeros(2, np.int64)
    x[-1, -1] = 7
    project.open()[name](x, y)
    assert y[0] == eval((NARROW | WIDE)[name][1], {"m": m, "n": n})


@pytest.mark.parametrize("name", NARROW)
def test_a_32_bit_product_is_right_while_it_fits_and_refused_after(project, name):
    check(project, name, 53686)
    with pytest.raises(aot.NoVariantError, match=r"in 32 bits, so it needs .* <= 2147483647"):
        check(project, name, 53688)


@pytest.mark.parametrize("name", WIDE)
def test_a_kernel_whose_products_cannot_overflow_serves_any_size(project, name):
    check(project, name, 3)
    check(project, name, 65536)


@pytest.mark.parametrize(
    ("m", "n", "fits"), [(2**15, 2**16, True), (2**15 + 1, 2**16, False), (46341, 128, False)]
)
def test_sizes_are_followed_into_a_gpu_kernel_and_its_grid(project, m, n, fits):
    store = open_store(project.store)
    kernel = releases.read_index(store, project.release).kernels["launched"]
    variants, _ = read_provenance(store, project.release, kernel.libraries["sm_90a"])
    served = {
        one.labels["wide"]: all(
            conditions.evaluate(term, {"m": m, "n": n}) for term in one.signature.limits
        )
        for one in variants
    }
    assert served == {False: fits, True: True}

"""Calling real host kernels through the loader."""

import json
import pickle

import ml_dtypes
import numpy as np
import pytest
from projects import Project

import aot

KERNELS = """\
import cutlass
import cutlass.cute as cute


@cute.jit
def affine(y, offset: cutlass.Int32, x, scale, negate: bool, flag):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            value = x[i, j] * scale + offset
            if flag:
                value += 100
            y[i, j] = -value if negate else value


@cute.jit
def row_sums(x, y):
    for i in range(x.shape[0]):
        y[i] = 0.0
        for j in range(x.shape[1]):
            y[i] += x[i, j]


def copier(dtype):
    @cute.jit
    def copy(x, y):
        bits = cute.recast_tensor(x, cutlass.Uint16)
        for i in range(y.shape[0]):
            y[i] = (bits[i] + dtype.width).to(cutlass.Uint16)

    return copy
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("calls"))
    project.write("copy.py", KERNELS)  # the name of a standard module
    project.write(
        "affine.yaml",
        """
        kernel: affine
        entry: copy.py:affine
        arch: host
        matrix: {width: [4, 8], layout: [t, n], negate: [false, true]}
        exclude: {width: 8, layout: column}
        args:
          x: {dtype: float32, shape: [m, $width], layout: $layout}
          y: {dtype: float32, shape: [m, $width], out: true}
          scale: float32
          offset: int32
          flag: bool
        require: m <= 100
        """,
    )
    project.write(
        "sums.yaml",
        """
        kernel: row-sums.v2
        entry: copy.py:row_sums
        arch: host
        args:
          x: {dtype: float32, shape: [m, k], layout: strided, align: 4}
          y: {dtype: float32, shape: [m], out: true}
        """,
    )
    project.write(
        "bits.yaml",
        """
        kernel: bits
        factory: copy.py:copier
        arch: host
        matrix: {dtype: bf16}
        args:
          x: {dtype: $dtype, shape: [4]}
          y: {dtype: uint16, shape: [4], out: true}
        """,
    )
    project.build()
    return project


@pytest.fixture
def kernels(project):
    return project.open()


def grid(rows=3, width=4, dtype=np.float32):
    return np.arange(rows * width, dtype=dtype).reshape(rows, width)


@pytest.mark.parametrize("negate", [False, True])
@pytest.mark.parametrize("x", [grid(), grid(width=8), np.asfortranarray(grid()), grid(rows=1)])
def test_arguments_go_in_the_manifests_order_to_the_variant_that_fits(kernels, x, negate):
    y = np.zeros(x.shape, np.float32)
    assert kernels.get("affine", negate=negate)(x, y, 0.5, 3, True) is None
    np.testing.assert_array_equal(y, (x * 0.5 + 103) * (-1 if negate else 1))


def test_scalars_convert_where_nothing_is_lost(kernels):
    y = np.zeros((3, 4), np.float32)
    kernels.get("affine", negate=False)(grid(), y, 2, np.int64(-1), 0)
    np.testing.assert_array_equal(y, grid() * 2 - 1)


def test_a_selector_is_never_guessed(kernels):
    with pytest.raises(aot.NoVariantError, match=r"kernels.get\('affine', negate=False\)"):
        kernels["affine"]
    with pytest.raises(aot.NoVariantError, match="Did you mean 'negate'"):
        kernels.get("affine", negated=True)
    with pytest.raises(aot.NoVariantError, match=r"has negate=2: it has \[false, true\]"):
        kernels.get("affine", negate=2)
    with pytest.raises(aot.NotFoundError, match="Did you mean 'affine'"):
        kernels["afine"]


def test_naming_another_axis_narrows_the_choice(kernels):
    narrow = kernels.get("affine", negate=False, width=8, layout="t")
    narrow(grid(width=8), grid(width=8), 1.0, 0, False)
    with pytest.raises(aot.NoVariantError, match=r"x.shape\[1\] is 4, and this variant needs 8"):
        narrow(grid(), grid(), 1.0, 0, False)
    assert kernels.get("bits", dtype="torch.bfloat16") is kernels.get(
        "bits", dtype=ml_dtypes.bfloat16
    )


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(
    ("x", "rest", "message"),
    [
        (grid(dtype=np.float64), (1.0, 0, False), "x.dtype is float64"),
        (grid().ravel(), (1.0, 0, False), r"x.shape is \[12\], and this variant needs rank 2"),
        (grid(rows=2), (1.0, 0, False), r"y.shape\[0\] is 3, and this variant needs 2"),
        (grid(width=8)[:, :4], (1.0, 0, False), r"x.strides is \[8, 1\]"),
        (grid()[::-1], (1.0, 0, False), r"x.strides is \[-4, 1\]"),
        (grid(rows=4).ravel()[1:13].reshape(3, 4), (1.0, 0, False), "x is aligned to 4 bytes"),
        (None, (1.0, 0, False), "x is None, and this variant needs a tensor"),
        (grid(), (1.0, 0), "the call has 4 arguments, and this variant takes 5"),
        (grid(), (1.0, 0, False, 1), "the call has 6 arguments"),
        (grid(), (1.0, 2**31, False), "offset is 2147483648"),
        (grid(), (1.0, 0.5, False), "offset is 0.5"),
        (grid(), ("1", 0, False), "scale is a str"),
    ],
)
def test_a_wrong_call_raises_before_anything_launches(kernels, x, rest, message, first):
    affine, y = kernels.get("affine", negate=False), np.zeros((3, 4), np.float32)
    if not first:
        affine(grid(), grid(), 1.0, 0, False)
    with pytest.raises(aot.NoVariantError, match=message):
        affine(x, y, *rest)
    assert not y.any()
    assert (kernels.stats()["launches"], kernels.stats()["misses"]) == (int(not first), 1)


def test_a_miss_names_the_nearest_variant_and_the_fix(kernels):
    affine = kernels.get("affine", negate=True)
    with pytest.raises(aot.NoVariantError) as caught:
        affine(grid(width=12), grid(width=12), 1.0, 0, False)
    assert str(pickle.loads(pickle.dumps(caught.value))).splitlines() == [
        f"no variant of 'affine' with negate=true in release {kernels.digest[:8]} "
        "accepts this call on host",
        "  nearest: width=8 layout=row negate=true",
        "    x.shape[1] is 12, and this variant needs 8",
        "    y.shape[1] is 12, and this variant needs 8",
        "  to build it, add 12 to matrix.width in affine.yaml",
    ]
    with pytest.raises(aot.NoVariantError, match="stop excluding width=8 layout=column"):
        affine(np.asfortranarray(grid(width=8)), grid(width=8), 1.0, 0, False)
    with pytest.raises(aot.NoVariantError, match="requires m <= 100, and m is 101"):
        affine(grid(rows=101), grid(rows=101), 1.0, 0, False)
    with pytest.raises(aot.NoVariantError, match="no argument is a DLPack tensor"):
        affine()


def test_tensors_with_no_elements_are_accepted_where_shapes_agree(kernels):
    affine = kernels.get("affine", negate=False)
    affine(grid(rows=0), grid(rows=0), 1.0, 0, False)
    with pytest.raises(aot.NoVariantError):
        affine(grid(rows=0), grid(rows=1), 1.0, 0, False)
    sums = np.ones(3, np.float32)
    kernels["row-sums.v2"](grid(width=0), sums)
    assert sums.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "x", [grid(4, 7)[1:, 1:6], grid()[::-1], np.broadcast_to(grid(1), (3, 4)), grid(3, 6)[:, 2::9]]
)
def test_strided_needs_only_a_last_stride_of_one(kernels, x):
    sums = np.zeros(3, np.float32)
    kernels["row-sums.v2"](x, sums)
    np.testing.assert_array_equal(sums, x.sum(axis=1))


def test_a_read_only_array_is_never_written(kernels):
    sums = np.zeros(3, np.float32)
    sums.flags.writeable = False
    with pytest.raises(aot.NoVariantError, match="writes y, which is read-only"):
        kernels["row-sums.v2"](grid(), sums)


def test_a_factory_gets_the_dsls_type_and_numpy_passes_bfloat16(kernels):
    x, y = np.arange(4).astype(ml_dtypes.bfloat16), np.zeros(4, np.uint16)
    kernels["bits"](x, y)
    np.testing.assert_array_equal(y, x.view(np.uint16) + 16)


def test_stats_count_each_open_release_by_itself(project, tmp_path):
    first, second = (project.open(cache_dir=tmp_path) for _ in range(2))
    for kernels, calls in ((first, 3), (second, 2)):
        for negate in (False, True):
            for _ in range(calls):
                kernels.get("affine", negate=negate)(grid(), grid(), 1.0, 0, False)
    totals = ("launches", "misses", "downloads", "cache_hits")
    assert [first.stats()[name] for name in totals] == [6, 0, 1, 0]
    assert [second.stats()[name] for name in totals] == [4, 0, 0, 1]
    assert json.loads(json.dumps(first.stats()))["kernels"]["affine"]["variants"][1] == {
        "arch": "host",
        "labels": {"width": 4, "layout": "row", "negate": True},
        "launches": 3,
    }
    assert list(first) == ["affine", "bits", "row-sums.v2", "shift"]


def test_a_kernel_that_declares_no_output_runs_with_an_empty_input(tmp_path):
    plain = Project(tmp_path)
    plain.write("copy.py", KERNELS)
    plain.write(
        "shift.yaml",
        """
        kernel: sums
        entry: copy.py:row_sums
        arch: host
        args: {x: {dtype: float32, shape: [m, n]}, y: {dtype: float32, shape: [m]}}
        """,
    )
    plain.build()
    y = np.full(3, 9, np.float32)
    plain.open()["sums"](np.zeros((3, 0), np.float32), y)
    assert y.tolist() == [0, 0, 0]

"""What a reference and `inputs` may be, and how results are judged. One release serves all."""

import json

import pytest
from projects import Project

KERNELS = """\
import cutlass
import cutlass.cute as cute


@cute.jit
def add(x, total, gain):
    for i in range(x.shape[0]):
        total[i] += x[i] * gain


@cute.jit
def gather(table, index, y):
    for i in range(index.shape[0]):
        y[i] = table[index[i]]


@cute.jit
def rows(x, y, dense: cutlass.Constexpr):
    m, n = x.shape
    source = cute.make_tensor(x.iterator, cute.make_layout((m, n), stride=(n, 1)))
    for i in range(m):
        for j in range(n):
            y[i, j] = source[i, j] if cutlass.const_expr(dense) else x[i, j]


@cute.jit
def split(x, low, high, hurt: cutlass.Constexpr):
    for i in range(x.shape[0]):
        low[i] = x[i] - 1
        high[i] = x[i] + (2 if hurt else 1)
"""

REFERENCES = """\
import sys

import numpy as np


def add(x, total, gain):
    total += x * gain
    return total


def gather(table, index):
    return table[index]


def gather_all(table, index, rows):
    assert index.max() == rows - 1
    return table[index]


def last_rows(rng, shape, rows):
    return np.maximum(rng.integers(0, rows, shape), rows - 1)


def rows(x):
    return x


def split(x, how, dtype, n):
    assert (x.dtype, len(x)) == (dtype, n)
    if how == "exits":
        sys.exit(0)
    return {
        "tuple": (x - 1, x + 1),
        "dict": {"high": x + 1, "low": x - 1},
        "open": (x - 1, None),
        "one": x - 1,
        "nothing": None,
        "short": (x[1:] - 1, x + 1),
    }[how]


def unbound(x, mystery):
    return x, x
"""

VECTOR = "{dtype: float32, shape: [n]}"
OUT = "{dtype: float32, shape: [n], out: true}"
MANIFESTS = {
    "add": f"""
        entry: kernels.py:add
        args: {{x: {VECTOR}, total: {OUT}, gain: float32}}
        reference: references.py:add
    """,
    "gather": f"""
        entry: kernels.py:gather
        matrix:
          given:
            default: {{inputs: {{}}, reference: gather}}
            function: {{inputs: {{index: "references.py:last_rows"}}, reference: gather_all}}
            range: {{inputs: {{index: {{min: rows - 1, max: rows - 1}}}}, reference: gather_all}}
        args:
          table: {{dtype: float32, shape: [rows]}}
          index: {{dtype: int32, shape: [n]}}
          y: {OUT}
        inputs: $given.inputs
        reference: references.py:$given.reference
    """,
    "rows": """
        entry: kernels.py:rows
        matrix: {dense: [false, true]}
        args:
          x: {dtype: float32, shape: [m, n], layout: strided, align: 4}
          y: {dtype: float32, shape: [m, n], out: true, layout: column}
        reference: other/references.py:same
    """,
    "split": """
        entry: kernels.py:split
        matrix:
          how: [tuple, dict, open, one, nothing, short, exits, raises]
          hurt: [false, true]
        exclude: {how: [dict, one, nothing, short, exits, raises], hurt: true}
        params: {dtype: int64}
        args:
          x: {dtype: int64, shape: [n]}
          low: {dtype: int64, shape: [n], out: true}
          high: {dtype: int64, shape: [n], out: true}
        inputs: {x: {min: 2**60, max: 2**61}}
        reference: references.py:split
    """,
    "unbound": f"""
        expr: {{y: x}}
        args: {{x: {VECTOR}, y: {OUT}}}
        reference: references.py:unbound
    """,
    "shadowed": """
        expr: {y: x + 1}
        matrix: {n: [n, 3]}
        args: {x: {dtype: float32, shape: [$n]}, y: {dtype: float32, shape: [$n], out: true}}
        reference: json.py:plus_one
    """,
    "derived": """
        expr: {y: y + log(x) * gain, q: x, positive: x > 0}
        args:
          x: {dtype: bfloat16, shape: [m, n]}
          gain: float16
          y: {dtype: float16, shape: [m, n], out: true}
          q: {dtype: float8_e4m3fn, shape: [m, n], out: true}
          positive: {dtype: bool, shape: [m, n], out: true}
    """,
    "only_nan": f"""
        expr: {{y: log(x)}}
        args: {{x: {VECTOR}, y: {OUT}}}
        inputs: {{x: {{min: -2, max: -1}}}}
    """,
    "no_sizes": f"""
        expr: {{y: x}}
        args: {{x: {VECTOR}, y: {OUT}}}
        require: n * n == 2
    """,
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("references"))
    project.write("kernels.py", KERNELS)
    project.write("references.py", REFERENCES)
    # One has the name of another's module, and one that of the standard library's.
    project.write("other/references.py", "def same(x):\n    return x\n")
    project.write("json.py", "def plus_one(x):\n    return x + 1\n")
    for name, text in MANIFESTS.items():
        project.write(f"{name}.yaml", text)
        project.append(f"{name}.yaml", f"kernel: {name}\narch: host\n")
    project.build(jobs=1)
    done = project.run("verify", "--json")
    found = json.loads(done.stdout)["results"]
    return {" ".join(map(str, (r["kernel"], *r["labels"].values()))): r for r in found}


@pytest.mark.parametrize(
    "variant",
    [
        *("add", "gather default", "gather function", "gather range", "rows False", "derived"),
        *("split tuple False", "split dict False", "split open True", "shadowed n", "shadowed 3"),
    ],
)
def test_a_right_kernel_verifies(results, variant):
    assert (results[variant]["state"], results[variant]["reason"]) == ("verified", None)


@pytest.mark.parametrize(
    ("variant", "state", "reason"),
    [
        ("rows True", "failed", "is nan, and should be"),
        ("split tuple True", "failed", "off by 1, where the tolerance (rtol 0, atol 0) allows 0"),
        ("split one False", "failed", "references.py:split must return low, high"),
        ("split nothing False", "failed", "must return low, high"),
        ("split short False", "failed", "the reference's low has the shape [0], and args has [1]"),
        ("split exits False", "failed", "raised SystemExit at references.py:"),
        ("split raises False", "failed", "references.py:split raised KeyError at references.py:"),
        ("unbound", "failed", "has the parameter 'mystery', which is no argument"),
        ("only_nan", "unverified", "the reference gave only NaN"),
        ("no_sizes", "unverified", "no sizes were found that meet its `require`"),
        ("shift float32", "unverified", "its manifest names no reference"),
    ],
)
def test_all_else_is_no_pass_and_says_why(results, variant, state, reason):
    assert results[variant]["state"] == state
    assert reason in results[variant]["reason"]

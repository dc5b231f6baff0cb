"""A mapping's keys and an axis's labels keep their types."""

import json

import numpy as np
import pytest

import aot
from aot.manifest import load
from aot.model.labels import find_label

NAN = float("nan")
TABLE = "{64: 1, 0.5: 2, true: 3, null: 4, 0x10: 5, '32': 6, word: 7}"


@pytest.mark.parametrize(
    "lines",
    [
        f"params: {{table: {TABLE}}}",
        f"  table: [{TABLE}]",
        f"  holder: {{label: {{part: {TABLE}}}}}\nparams: {{table: $holder.part}}",
        f"x-shared: &shared {TABLE}\nparams: {{table: {{<<: *shared}}}}",
        f"tune: {{table: [{{}}, {TABLE}]}}",
    ],
)
def test_a_mappings_keys_have_the_types_that_its_values_would(project, lines):
    project.edit("shift.yaml", "params: {step: 1}", lines)
    if "tune" in lines:
        entry = f"{{for: {{dtype: float32}}, use: {{table: {TABLE}}}}}"
        project.write("shift.tuning", f"format: 1\nwinners: {{host: [{entry}]}}")
    pairs = load([project.folder])[0].points[0].variant.values["table"]["map"]
    assert json.dumps([key for key, _ in pairs]) == '[64, 0.5, true, null, 16, "32", "word"]'


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("{1: a, true: b}", "step.true: in Python, this key equals an earlier one"),
        ("{16: a, 0x10: b}", "equals an earlier one"),
        ("{0.0: a, -0.0: b}", "equals an earlier one"),
        ("{.nan: a}", "a key must be finite"),
    ],
)
def test_keys_that_a_dict_cannot_tell_apart_are_refused(project, table, message):
    project.edit("shift.yaml", "{step: 1}", f"{{step: {table}}}")
    with pytest.raises(aot.ManifestError, match=message):
        load([project.folder])


def test_a_kernel_finds_its_keys_and_a_caller_its_zero(project):
    project.write(
        "k.py",
        """
        import math
        import cutlass
        import cutlass.cute as cute

        @cute.jit
        def look(y, table: cutlass.Constexpr, hidden, zero):
            y[0] = cutlass.Float32(table.get(hidden, -1))
            y[1] = cutlass.Float32(table[0.5] + table[True] + table[None])
            y[2] = cutlass.Float32(table["32"] + table.get(32, -1))
            y[3] = cutlass.Float32(math.copysign(1, zero))
        """,
    )
    project.write(
        "shift.yaml",
        f"""
        kernel: look
        entry: k.py:look
        arch: host
        matrix: {{hidden: 64, zero: [0.0, -0.0]}}
        params: {{table: {TABLE}}}
        args: {{y: {{dtype: float32, shape: [n], out: true}}}}
        """,
    )
    project.build()
    kernels, y = project.open(), np.zeros(4, np.float32)
    for zero, sign in ((0.0, 1), (-0.0, -1), (0, 1)):
        kernels.get("look", zero=zero)(y)
        assert y.tolist() == [1, 9, 5, sign]


def test_a_dtype_finds_its_entry_in_the_kernel_and_in_the_reference(project):
    project.write(
        "k.py",
        """
        import cutlass
        import cutlass.cute as cute

        @cute.jit
        def inner(y, table: cutlass.Constexpr):
            for at in range(3, y.shape[0]):
                if at > 0:
                    y[at] = y.element_type(table.get(y.element_type, -1))

        @cute.jit
        def look(y, dtype, table, nested):
            y[0] = dtype(table[dtype] + table.get(cutlass.Int8, 100))
            y[1] = dtype(nested[0]["by"].get(dtype, -1) + ("float32" in table))
            y[2] = dtype(table["fp32"] + table.get("float64") + sum(table.values()))
            inner(y, table)
        """,
    )
    project.write(
        "r.py",
        """
        def look(dtype, table, nested):
            return [table[dtype] + 100, nested[0]["by"].get(dtype, -1) + 1, 16, table[dtype]]
        """,
    )
    project.write(
        "shift.yaml",
        """
        kernel: look
        entry: k.py:look
        arch: host
        matrix: {dtype: [float32, float64]}
        params: {table: {fp32: 3, float64: 5}, nested: [{by: {torch.float32: 7, double: 9}}]}
        args: {y: {dtype: $dtype, shape: [n], out: true}}
        require: n == 4
        reference: r.py:look
        """,
    )
    project.build(verify=True)
    for dtype, expected in ((np.float32, [103, 8, 16, 3]), (np.float64, [105, 10, 16, 5])):
        project.open()["look"](y := np.zeros(4, dtype))
        assert y.tolist() == expected


@pytest.mark.parametrize(
    ("labels", "value", "position"),
    [
        ([0.0, -0.0], -0.0, 1),
        ([-0.0, 0.0], 0.0, 1),
        ([-0.0, 0.0], 0, 1),
        ([0.0, -0.0], np.float64(-0.0), 1),
        ([0.0], -0.0, None),
        ([0], -0.0, None),
        ([0, 0.0, False], False, 2),
        ([False, 0.0, 0], 0, 2),
        ([False, 0], 0.0, 1),
        ([True, 1.0], 1, 1),
        ([1, 1.0], np.float64(1), 1),
        ([1, True], np.True_, 1),
        ([False, True], 1, 1),
        ([64, 128], 128.0, 1),
        ([0.0, "nan"], NAN, 1),
        (["inf", "-inf"], -np.inf, 1),
        ([0.0, None], NAN, None),
    ],
)
def test_a_value_names_its_own_label_before_an_equal_one(labels, value, position):
    assert find_label(labels, value) == position

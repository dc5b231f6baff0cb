"""Scalars that are no `int64` or `float` reach a real kernel, on each way in."""

import numpy as np
import pytest
from projects import Project

from aot.loader import bridge, native


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("scalars"))
    project.write(
        "kernels/shift.py",
        """
        import cutlass.cute as cute

        @cute.jit
        def shift(y, value):
            y[0] = value
        """,
    )
    project.write(
        "shift.yaml",
        """
        kernel: put
        entry: kernels/shift.py:shift
        arch: host
        matrix: {dtype: [uint64, bool]}
        args:
          y: {dtype: $dtype, shape: [1], align: 8, out: true}
          value: $dtype
        """,
    )
    project.build(jobs=1)
    return project


@pytest.mark.parametrize("way", ["bridge", "tvm-ffi"])
@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("uint64", [2**63, 2**63 - 1, 2**64 - 1, np.uint64(2**63 + 5), 0]),
        ("bool", [np.True_, np.False_, True]),
    ],
)
def test_the_kernel_gets_the_value(project, monkeypatch, way, dtype, values):
    if way == "tvm-ffi":
        monkeypatch.setattr(native, "_loaded", {})
        monkeypatch.setattr(bridge.Bridge, "of", lambda library: None)
    put, y = project.open()["put"], np.zeros(1, dtype)
    for value in values:
        put(y, value)
        assert y.item() == int(value)

"""A host kernel with faults to plant, for the tests here and in tests/fleet."""

from projects import Project

KERNEL = """\
import cutlass
import cutlass.cute as cute


@cute.jit
def double(x, y, fault: cutlass.Constexpr):
    assert fault != "uncompilable", "planted at compile"
    n = x.shape[0]
    for _ in range(300 if fault == "slow" else 1):
        for i in range(n - int(fault == "lazy") + int(fault == "overrun")):
            y[i] = x[i] * 2
            if cutlass.const_expr(fault == "slow"):
                # Each turn depends on the last, so the compiler keeps them all.
                y[0] = cutlass.min(y[0], cute.math.exp(y[i]) + x[0] * 2)
    if cutlass.const_expr(fault == "wrong"):
        y[n // 2] += 0.01
    if cutlass.const_expr(fault == "ragged"):
        if n > 4096:
            y[4096] = 0.0
    if cutlass.const_expr(fault == "meddling"):
        x[0] = 7.0
    if cutlass.const_expr(fault == "crash"):
        y[n + 4_000_000] = 1.0
    if cutlass.const_expr(fault == "hang"):
        while x[0] < 1e30:
            y[0] = cute.math.tanh(y[0])
"""

MANIFEST = """\
kernel: double
entry: double.py:double
arch: host
{section}:
  fault: [{faults}]
args:
  x: {{dtype: float32, shape: [n]}}
  y: {{dtype: float32, shape: [n], out: true}}
reference: references.py:double
samples: [{{n: 2000}}]
"""

REASONS = {
    "wrong": "and should be",
    "overrun": "it wrote out of bounds: 4 guard bytes changed, from 0 bytes past the end of y",
    "crash": "the kernel crashed with SIGSEGV",
    "hang": "the kernel hung",
}


def plant(project: Project, *faults, section="matrix"):
    """Make `double` the project's only kernel. A fault that it does not know is none."""
    (project.folder / "shift.yaml").unlink(missing_ok=True)
    project.write("double.py", KERNEL)
    project.write("references.py", "def double(x):\n    return 2 * x\n")
    project.write("double.yaml", MANIFEST.format(section=section, faults=", ".join(faults)))
    return project


def by_fault(results):
    return {result["labels"]["fault"]: result for result in results}

"""Many small variants of one kernel, for benchmarks to build."""

from pathlib import Path

import aot

KERNEL = Path(aot.__file__).parent / "scaffold" / "starter" / "kernels" / "scale.py"
MANIFEST = """\
kernel: scale
entry: scale.py:Scale
arch: {arch}
matrix: {{size: {sizes}}}
params: {{threads: 256}}
args:
  x: {{dtype: float32, shape: [$size]}}
  y: {{dtype: float32, shape: [$size], out: true}}
  factor: float32
"""


def write_workload(folder: Path, count: int, arch: str = "sm_90a") -> list[int]:
    """Write scale.yaml with `count` variants, and return their sizes."""
    sizes = [1024 * (step + 1) for step in range(count)]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "scale.py").write_bytes(KERNEL.read_bytes())
    (folder / "scale.yaml").write_text(MANIFEST.format(sizes=sizes, arch=arch))
    return sizes

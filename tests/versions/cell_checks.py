"""Build, load and launch with the installed compiler. matrix.py runs this in each environment."""

import importlib.metadata
import math
import re
import shutil
import sys

import numpy as np
import pytest
import yaml
from projects import ROOT, Project, python, run
from versions.libraries import MULTIPROCESSORS, make_cuda

import aot
from aot.compilers.toolchain import find_installation
from aot.store import open_store, releases

PLATFORM = find_installation().toolchain.platform
LEAST_CUDA = {12: 12080, 13: 13000}[PLATFORM.cuda]
# gemm.yaml is the kernel of gemm_silu.yaml in more layouts.
EXAMPLES = [path for path in sorted((ROOT / "manifests").glob("*.yaml")) if path.stem != "gemm"]
MATH = """
    kernel: math
    arch: host
    matrix: {dtype: [float32, float64]}
    expr: {y: "exp(x) + exp2(x) + log(x) + x ** x + tanh(x) + x % 2"}
    args: {x: {dtype: $dtype, shape: [n]}, y: {dtype: $dtype, shape: [n], out: true}}
"""
LAUNCH = """
    import ctypes, sys, aot
    from stand_ins import FakeTensor
    ctypes.CDLL(f"libcudart.so.{sys.argv[2]}")
    kernels = aot.open(store=sys.argv[1])
    def tensor(dtype, shape, strides, place):
        return FakeTensor(dtype, shape, strides, place << 32, device=(2, 0))
    for n in (1000, 0):
        kernels["scale"](*(tensor("float32", (n,), (1,), at) for at in (1, 2)), 2.0)
    for n in (4096, 256):
        strides = (n, 1), (1, n), (n, 1)
        kernels["gemm_silu"](*(tensor("bfloat16", (n, n), strides[i], i + 1) for i in range(3)))
    try:
        kernels["scale"](*(tensor("float32", (13 * 256,), (1,), at) for at in (1, 2)), 2.0)
    except RuntimeError as error:
        print(error)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The README's kernel, and one variant of each example for the host and for sm_90a."""
    project = Project(tmp_path_factory.mktemp("cell"))
    shutil.rmtree(project.folder)
    assert project.run("init", "src").returncode == 0
    ignored = shutil.ignore_patterns("*.yaml", "*.tuning", "__pycache__")
    shutil.copytree(ROOT / "manifests", project.folder, ignore=ignored, dirs_exist_ok=True)
    for path in EXAMPLES:
        document = yaml.safe_load(path.read_text())
        document.pop("exclude", None)
        for axis, values in document.get("matrix", {}).items():
            first = dict([*values.items()][:1]) if isinstance(values, dict) else values[:1]
            document["matrix"][axis] = first
        project.write(path.name, yaml.safe_dump(document, sort_keys=False))
    project.write("math.yaml", MATH)
    result = project.build(arch=["host", "sm_90a"])
    project.index = releases.read_index(open_store(project.store), result.release)
    assert len(project.index.kernels) == len(EXAMPLES) + 2
    return project


def test_the_readmes_example_runs(project):
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    assert python(f"{code}\nprint(y[3])", AOT_STORE=project.store) == "6.0"


def test_a_miss_is_explained(project):
    x = np.zeros(4, np.int8)
    with pytest.raises(aot.NoVariantError, match="int8"):
        project.open()["scale"](x, x, 2.0)


def test_host_kernels_match_their_references(project):
    report = project.json("verify", "--arch", "host")
    assert (report["verified"], report["failed"], report["unverified"]) == (7, 0, 0)


def test_libraries_need_no_more_than_glibc_2_28(project):
    kernels = project.index.kernels.values()
    needs = {library.glibc for kernel in kernels for library in kernel.libraries.values()}
    assert max(tuple(map(int, need.split("."))) for need in needs) <= (2, 28)
    x, y = np.array([3.0, -1.0]), np.zeros(2)
    project.open()["math"](x, y)
    expected = math.exp(3) + 8 + math.log(3) + 27 + math.tanh(3) + 1
    np.testing.assert_allclose(y, [expected, np.nan], rtol=1e-14)


def test_gpu_code_launches_on_the_oldest_cuda_that_it_declares(project):
    """An empty grid must not reach CUDA, and the GEMM's grid comes from asking the device."""
    make_cuda(project.root / "cuda", PLATFORM.cuda, project.store.glob("releases/**/*.so"))
    env = {"LD_LIBRARY_PATH": project.root / "cuda", "PYTHONPATH": ROOT / "tests"}
    env |= {"DRIVER": LEAST_CUDA, "RUNTIME": LEAST_CUDA}
    output = python(LAUNCH, project.store, PLATFORM.cuda, **env)
    assert re.findall(r"launch (\d+)", output) == ["4", str(MULTIPROCESSORS), "2"]
    assert "CUDA Error Code: 701" in output
    assert max(map(int, re.findall(r"needs (\d+)", output))) <= LEAST_CUDA


def test_the_release_states_its_needs_and_not_the_builders_versions(project):
    platform = project.index.platform
    assert (platform.tvm_ffi, platform.driver) == (
        "0.1.11",
        {12: "12.8", 13: "13.0"}[platform.cuda],
    )
    assert platform.dsl == importlib.metadata.version("nvidia-cutlass-dsl")


def test_the_cuda_12_flavour_refuses_a_chip_that_it_would_compile_as_another():
    assert ("sm_110" in find_installation().toolchain.targets) == (PLATFORM.cuda == 13)


def test_doctor_names_the_versions_and_says_that_they_are_supported(project):
    done = run([sys.executable, "-m", "aot", "doctor"], cwd=project.root)
    assert done.returncode == 0, done.stdout
    ffi = importlib.metadata.version("apache-tvm-ffi")
    assert f"DSL {PLATFORM.dsl} for CUDA {PLATFORM.cuda}, tvm-ffi {ffi}" in done.stdout
    assert re.search(r"compiler.*supported", done.stdout)

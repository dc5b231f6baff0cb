"""Choosing among architectures, with a stand-in CUDA driver that reports several GPUs."""

import json
from pathlib import Path

import pytest
from projects import ROOT, Project, python
from stand_ins import answering, compile_c

from aot.builder.plan import plan
from aot.compilers.toolchain import find_installation
from aot.formats import checksummed
from aot.manifest import load
from aot.model.arch import TARGETS, runnable
from aot.store import open_store

CHIPS = [90, 86, 100, 103, 121, 90]
ARCHS = ["host", "sm_80", "sm_90", "sm_90a", "sm_100a", "sm_100f"]

DRIVER = f"""
#include <stdlib.h>
static const int chips[] = {{{", ".join(map(str, CHIPS))}}};
int cuInit(int flags) {{ return 0; }}
int cuDriverGetVersion(int* version) {{ *version = atoi(getenv("DRIVER")); return 0; }}
int cuDeviceGet(int* device, int ordinal) {{ *device = ordinal; return 0; }}
int cuDeviceGetAttribute(int* value, int attribute, int device) {{
  *value = attribute == 75 ? chips[device] / 10 : chips[device] % 10;
  return 0;
}}
int cudaDeviceGetAttribute(int* v, int a, int d) {{ return cuDeviceGetAttribute(v, a, d); }}
int cudaGetLastError(void) {{ return 0; }}
"""

CALLS = """
    import ctypes, json, sys, aot
    from stand_ins import FakeTensor
    ctypes.CDLL("libcudart.so.13")
    kernels = aot.open(store=sys.argv[1], cache_dir=sys.argv[2])
    answers = []
    for dtype, devices in json.loads(sys.argv[3]):
        places = [(1, 0) if device is None else (2, device) for device in devices]
        tensors = [FakeTensor(dtype, (4,), (1,), device=place) for place in places]
        before = kernels.stats()["kernels"].get("shift", {"variants": []})["variants"]
        try:
            kernels["shift"](*tensors)
        except aot.AotError as error:
            answers.append(f"{type(error).__name__}: {error}")
            continue
        after = kernels.stats()["kernels"]["shift"]["variants"]
        answers += [variant["arch"] for variant in after if variant not in before]
    print(json.dumps(answers))
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A real release, linked from objects that launch nothing."""
    project = Project(tmp_path_factory.mktemp("devices"))
    project.edit("shift.yaml", "arch: host", f"arch: {ARCHS}")
    project.append("shift.yaml", "exclude: {arch: sm_90a, dtype: float64}\n")
    store = open_store(project.store, create=True)
    for library in plan(load([project.folder]), find_installation().toolchain, lambda names: {}):
        for planned in library.variants:
            stub = answering({planned.recipe.symbol: 0}, project.root / "stub.o")
            checksummed.write(store, planned.recipe.key, {"seconds": 0}, stub)
    assert project.build().compiled == 0
    (project.root / "versions").write_text("libcudart.so.13 { global: *; };")
    for name in ("libcuda.so.1", "libcudart.so.13"):
        flags = f"-Wl,-soname,{name},--version-script={project.root / 'versions'}"
        compile_c(DRIVER, project.root / name, "-shared", flags)
    return project


def in_mock(project, code, *args, driver=13000):
    env = {"LD_LIBRARY_PATH": project.root, "PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"}
    return python(code, *args, DRIVER=driver, **env)


def call(project, calls, **options):
    return json.loads(
        in_mock(project, CALLS, project.store, project.cache, json.dumps(calls), **options)
    )


def test_each_call_gets_the_library_for_its_own_device(project):
    devices = [0, 1, None, 2, 3, 5, 1, 0, 3, None]
    assert call(project, [("float32", [device, device]) for device in devices]) == [
        *("sm_90a", "sm_80", "host", "sm_100a", "sm_100f"),
        *("sm_90a", "sm_80", "sm_90a", "sm_100f", "host"),
    ]


def test_a_variant_that_the_best_architecture_lacks_comes_from_the_next(project):
    calls = [("float64", [0, 0]), ("float32", [0, 0]), ("float64", [0, 0])]
    assert call(project, calls) == ["sm_90", "sm_90a", "sm_90"]


def test_sm_100_code_is_not_chosen_on_sm_121(project):
    _, answer = call(project, [("float32", [2, 2]), ("float32", [4, 4])])
    assert answer.startswith("NoVariantError")
    assert "add sm_121 to arch in shift.yaml" in answer


def test_tensors_on_two_devices_are_refused(project):
    _, equal_chips, mixed = call(project, [("float32", d) for d in ([0, 0], [0, 5], [None, 0])])
    assert "x is on cuda:0, y is on cuda:5" in equal_chips
    assert "x is on cpu, y is on cuda:0" in mixed


def test_a_driver_older_than_the_cuda_flavour_is_refused_by_name(project):
    gpu, host = call(project, [("float32", [0, 0]), ("float32", [None, None])], driver=12080)
    assert gpu.startswith("CompatibilityError: the release needs a driver for CUDA 13.0")
    assert host == "host"


def test_the_toolchain_is_the_flavour_that_the_driver_makes_the_dsl_load(project):
    code = """
        from aot.compilers.toolchain import find_installation
        found = find_installation()
        flavour = found.dsl_library.name.split(".")[1]
        print(found.toolchain.platform.cuda, flavour, found.toolchain.parts["dsl"])
    """
    old, new = (in_mock(project, code, driver=driver).split() for driver in (12080, 13000))
    assert (old[:2], new[:2]) == (["12", "cu12"], ["13", "cu13"])
    assert old[2] != new[2]


def test_a_library_refuses_another_chip_even_without_the_loader(project):
    release = project.open().digest
    index = json.loads((project.store / "releases" / release / "index.json").read_text())
    name = index["platforms"][0]["kernels"][0]["libraries"]["sm_100f"]["digest"]
    code = """
        import sys, tvm_ffi
        from stand_ins import FakeTensor
        launch = tvm_ffi.load_module(sys.argv[1])["launch"]
        for device in range(5):
            x = FakeTensor("float32", (4,), (1,), device=(2, device))
            try:
                print(launch(x, x))
            except RuntimeError:
                print("refused")
    """
    path = Path(project.store, "releases", release, "libraries", f"{name}.so")
    assert in_mock(project, code, path).split() == ["refused", "refused", "0", "0", "refused"]


@pytest.mark.parametrize(
    ("chip", "expected"),
    [
        (0, "host"),
        (75, ""),
        (80, "sm_80"),
        (86, "sm_86 sm_80"),
        (87, "sm_87"),
        (89, "sm_89 sm_86 sm_80"),
        (90, "sm_90a sm_90"),
        (100, "sm_100a sm_100f sm_100"),
        (101, ""),
        (103, "sm_103a sm_103f sm_100f sm_103 sm_100"),
        (110, "sm_110a sm_110f sm_110"),
        (120, "sm_120a sm_120f sm_120"),
        (121, "sm_121a sm_121f sm_120f sm_121 sm_120"),
        (130, ""),
    ],
)
def test_a_chip_runs_what_nvidia_says_it_does_the_best_first(chip, expected):
    assert runnable(chip, TARGETS) == expected.split()

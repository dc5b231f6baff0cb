"""The stand-in for a GPU, under `aot run --arch` and in captures."""

import json
import sys
from pathlib import Path

import pytest
import yaml
from peer_env import peer_python
from projects import Project, run

import aot
from aot.cache.settings import Settings
from aot.compilers import standin
from aot.formats.record import unpack_unit
from aot.store import record_files

HERE = Path(__file__).parent

# A library that compiles its GPU's properties into a kernel, and asks for some as it is imported.
LIBRARY = """
import cutlass
import cutlass.cute as cute
import cutlass.utils
from cuda.bindings import driver
from cutlass.cute.runtime import make_fake_compact_tensor, make_fake_stream


def attribute(name):
    return driver.cuDeviceGetAttribute(getattr(driver.CUdevice_attribute, name), 0)[1]


MAJOR = attribute("CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR")


class Fill:
    def __init__(self, value):
        self.value = value

    @cute.kernel
    def kernel(self, y):
        y[0] = cutlass.Int32(self.value)

    @cute.jit
    def __call__(self, y, stream):
        self.kernel(y).launch(grid=[1, 1, 1], block=[1, 1, 1], stream=stream)


@cute.kernel
def empty():
    pass


@cute.jit
def plain():
    empty().launch(grid=[1, 1, 1], block=[1, 1, 1])


def fill(value, options="--enable-tvm-ffi"):
    y = make_fake_compact_tensor(cutlass.Int32, (4,))
    cute.compile(Fill(value), y, make_fake_stream(), options=options)(None, None)


def sized(size=2):
    shared = attribute("CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
    clusters = cutlass.utils.HardwareInfo().get_max_active_clusters(size)
    fill(MAJOR * 10**6 + shared // 1024 * 1000 + clusters)


def guessing():
    try:
        attribute("CU_DEVICE_ATTRIBUTE_CLOCK_RATE")
    except RuntimeError:
        pass
"""


def dry_run(folder, arch, *program, python=sys.executable):
    command = [sys.executable, "-m", "aot", "run", "--arch", arch, "--record", "a.record", "--"]
    done = run([*command, python, *program], cwd=folder, AOT_CACHE_DIR=folder / "cache")
    return done, record_files.read(folder / "a.record")


@pytest.mark.full
def test_a_program_sees_what_it_does_on_a_real_h100(tmp_path):
    done, _ = dry_run(tmp_path, "h100", HERE / "queries.py", python=peer_python())
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == json.loads((HERE / "h100.json").read_text())
    assert "assumed" not in done.stderr


@pytest.mark.full
@pytest.mark.parametrize("hidden", ["", "_swap_data_ptr_"], ids=["torch", "older torch"])
def test_what_programs_call_is_answered(tmp_path, hidden):
    done, record = dry_run(tmp_path, "h100", HERE / "calls.py", hidden, python=peer_python())
    assert (done.returncode, done.stdout) == (0, "all answered\n"), done.stderr
    assert (len(record.compiles), record.skipped) == (1, [])
    for text in (
        "assumed that all memory is free",
        "no answer for nvmlDeviceGetUUID, which was asked for by management (calls.py:",
        "assumed that the C++ operator calls::view gives a view",
        "its kernels for flex_attention are not prepared",
    ):
        assert text in done.stderr


@pytest.fixture(scope="module")
def blackwell(tmp_path_factory):
    """One run, which ends in a query that has no answer."""
    folder = tmp_path_factory.mktemp("dry-run")
    (folder / "library.py").write_text(LIBRARY)
    program = """if True:
        from library import *
        sized(), plain(), plain(), fill(1, "--keep-sass"), guessing()
        sized(4)
    """
    return dry_run(folder, "sm_100a", "-c", program)


def test_compiles_are_recorded_for_the_named_gpu_and_listed(blackwell):
    done, record = blackwell
    compiles = {one.kernel.rpartition(".")[2]: one for one in record.compiles}
    assert [one.arch for one in record.compiles] == ["sm_100a"] * 3
    assert set(compiles) == {"Fill", "plain", "_host_function"}
    assert b"10227074 : i32" in unpack_unit(compiles["Fill"].unit)["ir"]
    assert [kernel for kernel, _ in record.skipped] == ["library.Fill"]
    for text in ("recorded 3 compiles for sm_100a", "1 library.plain", "This is best effort."):
        assert text in done.stderr


def test_a_value_that_depends_on_the_model_is_reported(blackwell):
    expected = "aot.jit: assumed multiprocessors=148, as on the b200, for sized (library.py:"
    assert expected in blackwell[0].stderr


def test_a_query_with_no_answer_is_an_error_that_names_the_frame_and_the_fix(blackwell):
    done, _ = blackwell
    (error,) = [line for line in done.stderr.splitlines() if "UnansweredQuery: " in line]
    assert done.returncode == 1
    for text in ("max_active_clusters(4)", "sized (library.py:", "sm_100a,clusters_of_4=..."):
        assert text in error


def test_a_refusal_that_the_library_catches_is_still_reported(blackwell):
    expected = "aot.jit: the stand-in for sm_100a has no answer for CU_DEVICE_ATTRIBUTE_CLOCK_RATE"
    assert expected in blackwell[0].stderr


@pytest.mark.full
def test_the_stand_in_imports_nothing_for_the_program(tmp_path):
    code = "import sys; print({'torch', 'cutlass', 'tvm_ffi', 'cuda.bindings'} & set(sys.modules))"
    done, _ = dry_run(tmp_path, "sm_90a", "-c", code, python=peer_python())
    assert done.stdout == "set()\n", done.stderr


@pytest.mark.parametrize(
    ("text", "count"),
    [("H100-PCIe", 114), ("sm_89, multiprocessors=142", 142), ("b200,multiprocessors=70", 70)],
)
def test_a_named_model_or_value_is_no_assumption(text, count):
    device = standin.StandIn(standin.parse_gpu(text, "--arch"), "--arch ")
    assert (device.fact("multiprocessors", "a query"), device.notes) == (count, {})


def test_an_architecture_with_no_usual_model_has_no_size():
    device = standin.StandIn(standin.parse_gpu("sm_120a", "--arch"), "--arch ")
    assert device.fact("shared_memory_opt_in", "a query") == 99 * 1024
    with pytest.raises(standin.UnansweredQuery, match="--arch sm_120a,multiprocessors="):
        device.fact("multiprocessors", "a query")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arch": "host"}, "which is no GPU"),
        ({"arch": "sm_91"}, "one of these models: a100"),
        ({"arch": "h100,cores=3"}, "sets 'cores', which is unknown"),
        ({"arch": "h100,memory=80GB"}, "Write a whole number above 0"),
        ({"arch": "h100", "record": None}, "needs --record FILE or --release"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(aot.UsageError, match=message):
        Settings.read(**{"record": "a.record", **options})


def test_a_capture_builds_for_its_variants_gpu(tmp_path):
    project = Project(tmp_path)
    # Each adapter checks the value that is compiled in.
    checked = """
def checked(expected):
    original = Fill.__init__
    Fill.__init__ = lambda self, value: original(self, {expected: value}[value])
    sized()
"""
    project.write("library.py", LIBRARY + checked)
    cases = {
        "usual": ("sm_100a", {}, 10_227_074),
        "named": ("sm_90a", {"AOT_GPU": "h100-pcie"}, 9_227_057),
        "other": ("sm_90a", {"AOT_GPU": "b200"}, 0),
    }
    for name, (arch, env, expected) in cases.items():
        document = {"kernel": name, "capture": "library:checked", "arch": arch, "env": env}
        document["args"] = {"y": {"dtype": "int32", "shape": [4], "out": True}}
        project.write(f"{name}.yaml", yaml.safe_dump(document | {"params": {"expected": expected}}))
    result = aot.build.build(
        [project.folder / "usual.yaml", project.folder / "named.yaml"], store=project.store
    )
    (warning,) = result.warnings
    assert result.compiled == 2
    assert "usual" in warning and "multiprocessors=148" in warning and "AOT_GPU: b200" in warning
    with pytest.raises(aot.BuildError, match="AOT_GPU is b200, which cannot run"):
        aot.build.build(project.folder / "other.yaml", store=project.store)

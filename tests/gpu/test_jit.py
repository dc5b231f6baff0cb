"""Unchanged programs under `aot run`: a second machine compiles nothing, and computes the same."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest
from projects import ROOT, run

PROGRAMS = Path(__file__).parent / "programs" / "cached.py"
ONCE = ("--warmup_iterations", "0", "--iterations", "1")
EXAMPLES = {
    "ampere/kernel/elementwise/elementwise_add.py": ONCE,
    "ampere/kernel/elementwise/elementwise_apply.py": ONCE,
    "ampere/kernel/dense_gemm/sgemm.py": ONCE,
    "ampere/kernel/dense_gemm/tensorop_gemm.py": ONCE,
    "ampere/kernel/attention/flash_attention_v2.py": (
        *("--batch_size", "1", "--seqlen_q", "256", "--seqlen_k", "256", *ONCE),
    ),
    "hopper/kernel/cta_norm/cta_norm.py": ONCE,
    "hopper/kernel/dense_gemm/dense_gemm.py": ("--mnkl", "512,512,512,1", *ONCE),
    "hopper/kernel/dense_gemm/dense_gemm_persistent.py": ("--mnkl", "512,512,512,1", *ONCE),
    "hopper/kernel/attention/fmha.py": ONCE,
}


@pytest.fixture(autouse=True)
def needs_hopper_and_compiler(torch):
    if torch.cuda.get_device_capability() != (9, 0) or not find_spec("cutlass"):
        pytest.skip("needs a Hopper GPU and the CuTe DSL")


def needs(package):
    return pytest.mark.skipif(not find_spec(package), reason=f"needs {package}")


def compare(folder, *program, unstable=(), **env):
    """The reports of a first and a second machine, whose outputs must be the plain JIT's."""

    def on(machine, *options):
        disk = folder / machine
        caches = {f"{name}_CACHE_DIR": disk / name for name in ("QUACK", "CUTE_DSL")}
        caches |= {"XDG_CACHE_HOME": disk, "QUACK_CACHE_ENABLED": 0, **env}
        report = folder / f"{machine}.json"
        cached = ("-m", "aot", "run", "--store", folder / "store", "--report", report, *options)
        prefix = (sys.executable, *cached, "--") if options else ()
        done = run([*prefix, sys.executable, *program], **caches)
        assert done.returncode == 0, done.stderr
        assert "aot.jit: cannot" not in done.stderr
        outputs = json.loads(done.stdout.splitlines()[-1])["outputs"]
        stable = {name: digest for name, digest in outputs.items() if name not in unstable}
        return stable, options and json.loads(report.read_text())

    with ThreadPoolExecutor() as pool:
        plain = pool.submit(on, "plain")
        first_outputs, first = on("first", "--on-miss", "compile")
        second_outputs, second = on("second", "--on-miss", "error")
        assert plain.result()[0] == first_outputs == second_outputs != {}
    print(json.dumps({"first": first, "second": second}))
    assert first["compiles"] > 0
    assert (second["compiles"], second["probe_compiles"], second["bypasses"]) == (0, 0, 0)
    return first, second


@needs("quack")
@needs("flash_attn")
def test_a_step_of_quack_and_flash_attention_needs_no_compile(tmp_path):
    step = ROOT / "benchmarks/peers/programs/first_step.py"
    # Attention's dq is summed with atomics, so the JIT's own runs can differ in it.
    first, second = compare(tmp_path, step, unstable={"dq"})
    assert (first["compiles"], second["hits"]) == (7, 7)


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_of_cutlass(tmp_path, example):
    if not (checkout := os.environ.get("AOT_TEST_CUTLASS")):
        pytest.skip("set AOT_TEST_CUTLASS to a checkout of NVIDIA/cutlass")
    path = Path(checkout, "examples/python/CuTeDSL/cute", example)
    first, second = compare(tmp_path, PROGRAMS, "example", path, *EXAMPLES[example])
    assert second["hits"] >= first["compiles"]


def test_every_way_to_call_and_export_a_hit(tmp_path):
    first, second = compare(tmp_path, PROGRAMS, "conventions")
    assert (first["compiles"], second["traced_hits"]) == (2, 2)


@needs("quack")
@pytest.mark.parametrize(
    ("program", "kernels"), [("threads", 4), ("fork", 2), ("graph", 1), ("torch_compile", 2)]
)
def test_each_kernel_is_compiled_once(tmp_path, program, kernels):
    first, second = compare(tmp_path, PROGRAMS, program, TORCHINDUCTOR_COMPILE_THREADS=1)
    assert first["by_compiler"]["cute"]["compiles"] == kernels <= second["hits"]


@needs("quack")
def test_an_autotuner_that_compiles_in_other_processes(tmp_path):
    settings = {"QUACK_CACHE_ENABLED": 1, "QUACK_COMPILE_WORKERS": 2}
    first, second = compare(tmp_path, PROGRAMS, "autotuner", **settings)
    assert 1 < first["compiles"] <= second["hits"]


@needs("flashinfer")
def test_flashinfers_norms(tmp_path):
    first, second = compare(tmp_path, PROGRAMS, "flashinfer")
    assert first["compiles"] == second["hits"]

"""An unchanged transformer, served from a release that was recorded and built with no GPU."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest
from projects import ROOT, run

PROGRAM = sys.executable, ROOT / "examples/serving/transformer.py"
AOT = sys.executable, "-m", "aot"


@pytest.fixture(autouse=True)
def needs_hopper_and_libraries(torch):
    found = all(map(find_spec, ("cutlass", "quack", "flash_attn")))
    if torch.cuda.get_device_capability() != (9, 0) or not found:
        pytest.skip("needs a Hopper GPU, the CuTe DSL, QuACK and FlashAttention-4")


def on_new_machine(disk, *command, **env):
    caches = {f"{name}_CACHE_DIR": disk / name for name in ("QUACK", "CUTE_DSL")}
    return run(command, XDG_CACHE_HOME=disk, QUACK_CACHE_ENABLED=0, **caches, **env)


def serve(disk, store, *args):
    disk.mkdir()
    options = "--store", store, "--release", "latest", "--on-miss", "error"
    done = on_new_machine(disk, *AOT, "run", *options, "--report", disk / "r", *PROGRAM, *args)
    report = json.loads((disk / "r").read_text())
    print(done.stderr[-600:], report)
    return done, report


def digest(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])["digest"]


def check(folder, store, jit):
    """The report of a step that matches `jit`. A new head size must be refused."""
    with ThreadPoolExecutor() as pool:
        other = pool.submit(serve, folder / "other", store, "--head-size", 128)
        done, report = serve(folder / "node", store)
    assert digest(done) == digest(jit.result())
    assert (report["compiles"], report["bypasses"], report["misses"]) == (0, 0, [])
    refused, (miss,) = other.result()[0], other.result()[1]["misses"]
    assert refused.returncode != 0 and "MissError" in refused.stderr
    assert "FlashAttentionForward" in miss["kernel"]
    assert "hdim is 128, and was 64" in miss["reason"]
    return report


@pytest.fixture
def jit(tmp_path):
    with ThreadPoolExecutor() as pool:
        yield pool.submit(on_new_machine, tmp_path / "jit", *PROGRAM)


def test_a_step_needs_no_compile_and_a_new_head_size_is_refused(tmp_path, jit):
    record, store = tmp_path / "step.record", tmp_path / "store"
    for command in (
        ("run", "--arch", "sm_90a", "--record", record, *PROGRAM),
        ("build", record, "--store", store),
    ):
        done = on_new_machine(tmp_path / "ci", *AOT, *command, CUDA_VISIBLE_DEVICES="")
        assert done.returncode == 0, done.stderr
    report = check(tmp_path, store, jit)
    assert report["hits"] == 11


def test_a_release_from_another_machine_and_python(tmp_path, jit):
    if not (store := os.environ.get("AOT_TEST_RECORDED_STORE")):
        pytest.skip("set AOT_TEST_RECORDED_STORE to a store with the transformer's release")
    report = check(tmp_path, store, jit)
    assert report["hits"] > 0

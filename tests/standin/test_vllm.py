"""Stock vLLM starts with no GPU, and its compiles are recorded."""

import sys
from pathlib import Path

import pytest
from projects import run
from standin.vllm_env import vllm_python

from aot.store import record_files

SHARED = "FlashAttentionForwardSm90", "_gumbel_sample_kernel", "_compute_slot_mappings_kernel"
EXPECTED = {"dense": SHARED, "hybrid": (*SHARED, "fused_moe_kernel", "_causal_conv1d_fwd_kernel")}


@pytest.mark.full
@pytest.mark.parametrize("model", EXPECTED)
def test_a_start_is_recorded(model, tmp_path):
    command = [sys.executable, "-m", "aot", "run", "--arch", "h100", "--record", "a.record", "--"]
    program = [vllm_python(), Path(__file__).with_name("vllm_start.py"), model]
    done = run([*command, *program], tmp_path, HOME=tmp_path, AOT_CACHE_DIR=tmp_path / "cache")
    assert done.returncode == 0 and "vLLM has started" in done.stdout, done.stdout + done.stderr
    record = record_files.read(tmp_path / "a.record")
    assert record.skipped == []
    assert set(EXPECTED[model]) <= {one.kernel.rpartition(".")[2] for one in record.compiles}
    assert {one.compiler for one in record.compiles} == {"cute", "triton"}

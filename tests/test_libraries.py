"""The manifests over QuACK, FlashAttention and CUTLASS: a real variant of most, and their rules."""

import json
import math
import re
import shutil
import sys

import pytest
from gpu.prebuilt import LIBRARIES, library_python
from projects import Project, run
from stand_ins import FakeTensor, answering

import aot
from aot.builder.plan import plan
from aot.compilers.toolchain import find_installation
from aot.formats import checksummed
from aot.inputs import packages
from aot.link import cubin
from aot.manifest import load
from aot.model.matching import TensorInfo, mismatches
from aot.store import open_store, releases
from aot.store.provenance import read_recipes

# What each kernel's GPU function is named for, and the packages that its key must cover.
QUACK, FLASH = {"quack", "torch", "triton"}, {"flash_attn", "quack", "torch", "triton"}
SYMBOLS = {
    "quack_rmsnorm": ("RMSNorm", QUACK),
    "quack_rmsnorm_backward": ("RMSNormBackward", QUACK),
    "quack_softmax": ("Softmax", QUACK),
    "flash_attention_capped": ("FlashAttentionForwardSm90", FLASH),
    "flash_attention_varlen": ("FlashAttentionForwardSm90", FLASH),
    "flash_attention_paged": ("FlashAttentionForwardSm90", FLASH),
    "cutlass_gemm": ("Sm80TensorOpGemmKernel", set()),
}


def copy_of_examples(root):
    project = Project(root)
    shutil.copytree(LIBRARIES, project.folder, dirs_exist_ok=True)
    return project


def variants_of(path):
    def digests(names):
        return {name: package.digest for name, package in packages.resolve(names).items()}

    (library,) = plan(load([path]), find_installation().toolchain, digests)
    return library.variants


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Each kernel's variant and object."""
    assert run([sys.executable, LIBRARIES / "fetch_cutlass.py"]).returncode == 0
    project = copy_of_examples(tmp_path_factory.mktemp("libraries"))
    project.edit("quack_rmsnorm.yaml", ", float32]", "]")
    project.edit("flash_attention_capped.yaml", "[30, 50]", "[30]")
    project.edit("flash_attention_paged.yaml", "[16, 128]", "[128]")
    project.edit("quack_softmax.yaml", ", 32768]", "]")
    paths = (project.folder / f"{name}.yaml" for name in SYMBOLS)
    done = run([library_python(), *project.command("build", *paths, "--json")[1:]])
    assert done.returncode == 0, done.stderr
    report, store = json.loads(done.stdout), open_store(project.store)
    assert (report["compiled"], report["warnings"]) == (len(SYMBOLS), [])
    found = {}
    for name, kernel in releases.read_index(store, report["release"]).kernels.items():
        (variant,) = read_recipes(store, report["release"], kernel.libraries["sm_90a"])
        found[name] = variant, checksummed.read_cached(store, variant.recipe.key).payload
    return found


@pytest.mark.parametrize("kernel", SYMBOLS)
@pytest.mark.full
def test_a_librarys_kernel_builds_with_no_gpu_and_is_keyed_by_its_packages(built, kernel):
    (variant, data), (symbol, needed) = built[kernel], SYMBOLS[kernel]
    (resources,) = cubin.resources(data)
    assert symbol in resources.name
    assert needed <= set(variant.recipe.context.packages)


@pytest.mark.full
def test_softmax_takes_what_quack_compiled(built):
    assert str(built["quack_softmax"][0].signature) == (
        "(mX: bfloat16[mX_0, 4096] strided by 8, mO: bfloat16[mX_0, 4096] strided by 8 out)"
    )


@pytest.mark.parametrize(("row", "faults"), [(3 * 4096, []), (4100, ["mX.stride_multiple"])])
@pytest.mark.full
def test_rmsnorm_takes_a_slice_whose_rows_are_aligned(built, row, faults):
    x, y = (TensorInfo("bfloat16", (9, 4096), (step, 1), 4096) for step in (row, 4096))
    call = x, TensorInfo("bfloat16", (4096,), (1,), 4096), y, 1e-6
    assert [one.field for one in mismatches(built["quack_rmsnorm"][0].signature, call)] == faults


def test_each_soft_cap_is_its_own_cache_entry():
    low, high = variants_of(LIBRARIES / "flash_attention_capped.yaml")
    assert low.recipe.key != high.recipe.key
    texts = [v.recipe.variant.values["score_mod"]["function"]["expr"] for v in (low, high)]
    assert [re.findall(r"\d\d", text) for text in texts] == [["30", "30"], ["50", "50"]]


@pytest.fixture(scope="module")
def attention(tmp_path_factory):
    """The example's real dispatcher, on the host, before objects that launch nothing."""
    project = copy_of_examples(tmp_path_factory.mktemp("rules"))
    project.edit("flash_attention.yaml", "arch: sm_90a", "arch: host")
    path, store = project.folder / "flash_attention.yaml", open_store(project.store, create=True)
    for planned in variants_of(path):
        stub = answering({planned.recipe.symbol: 0}, project.root / "stub.o")
        checksummed.write(store, planned.recipe.key, {"seconds": 0}, stub)
    aot.build.build(path, store=project.store)
    return project.open()


def tensor(*shape, padding=0):
    padded = (*shape[:-1], shape[-1] + padding)
    return FakeTensor("bfloat16", shape, tuple(math.prod(padded[i + 1 :]) for i in range(4)))


@pytest.mark.parametrize(
    ("q", "k", "message"),
    [
        (tensor(2, 9, 4, 128), tensor(2, 7, 2, 128), "hq == "),
        (tensor(2, 9, 8, 96), tensor(2, 7, 2, 96), r"shape\[3\] is 96"),
        (tensor(2, 9, 8, 128), tensor(2, 7, 2, 128, padding=4), "mK.strides"),
        (tensor(2, 9, 8, 128), tensor(2, 0, 2, 128), "sk >= 1"),
    ],
)
def test_a_call_that_attention_would_not_check_launches_nothing(attention, q, k, message):
    kernel, before = attention.get("flash_attention", causal=True), attention.stats()["launches"]
    with pytest.raises(aot.NoVariantError, match=message):
        kernel(q, k, k, q, 0.1)
    assert attention.stats()["launches"] == before
    q, k = tensor(2, 9, 8, 128), tensor(2, 7, 2, 128)
    kernel(q, k, k, q, 0.1)
    assert attention.stats()["launches"] == before + 1

"""Kernels from a release, with no compiler in this process, against the libraries' results."""

import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from projects import run

import aot

HIDDEN = 4096


@pytest.fixture(scope="module")
def results(torch, tmp_path_factory):
    """Inputs and results by case, from a process that has the libraries and the compiler."""
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the examples are built for sm_90a")
    if not all(map(find_spec, ("cutlass", "quack", "flash_attn"))):
        pytest.skip("this GPU test needs the compiler, QuACK and FlashAttention-4")
    path = tmp_path_factory.mktemp("results") / "results.pt"
    done = run([sys.executable, Path(__file__).parent / "programs" / "library_results.py", path])
    assert done.returncode == 0, done.stderr
    return torch.load(path)


@pytest.fixture(scope="module")
def kernels(results, release):
    yield release("libraries")
    assert not {"cutlass", "quack", "flash_attn"} & set(sys.modules)


@pytest.mark.parametrize("rows", [1, 777, 4096])
def test_rmsnorm_of_a_slice_is_quacks(kernels, results, torch, rows):
    (fused, weight, _, eps), (expected, *_) = results[f"rmsnorm {rows}"]
    y = torch.empty_like(expected)
    kernels["quack_rmsnorm"](fused[:, HIDDEN : 2 * HIDDEN], weight, mO=y, eps=eps)
    assert torch.equal(y, expected)


@pytest.mark.parametrize("rows", [1, 777, 4096])
def test_rmsnorms_gradients_are_quacks(kernels, results, torch, rows):
    import aot.torch

    (fused, weight, dy, eps), (expected, d_fused, d_weight) = results[f"rmsnorm {rows}"]
    rmsnorm = aot.torch.differentiable(
        kernels["quack_rmsnorm_train"],
        kernels["quack_rmsnorm_backward"],
        gradients={"mO": "mdO", "mX": "mdX", "mW": "mdW"},
    )
    fused, weight = (one.clone().requires_grad_() for one in (fused, weight))
    y, _ = rmsnorm(fused[:, HIDDEN : 2 * HIDDEN], weight, eps)
    y.backward(dy)
    assert torch.equal(y, expected)
    assert torch.equal(fused.grad, d_fused)
    # QuACK sums as many partial gradients as suit the GPU, so the rounding may differ.
    torch.testing.assert_close(weight.grad, d_weight)


@pytest.mark.parametrize("case", ["few", "many"])
def test_variable_length_attention_is_flash_attentions(kernels, results, torch, case):
    (q, k, v, scale, starts), expected = results[f"varlen {case}"]
    assert not any(one.is_contiguous() for one in (q, k, v))
    out = torch.empty_like(expected)
    kernels["flash_attention_varlen"](q, k, v, out, scale, starts, starts)
    assert torch.equal(out, expected)


@pytest.mark.parametrize("queries", [1, 50])
@pytest.mark.parametrize("page_size", [16, 128])
def test_paged_attention_is_flash_attentions(kernels, results, torch, page_size, queries):
    (q, k, v, scale, lengths, table), expected = results[f"paged {page_size} {queries}"]
    assert not (k.is_contiguous() or v.is_contiguous())
    out = torch.empty_like(expected)
    kernels["flash_attention_paged"](q, k, v, out, scale, lengths, table)
    assert torch.equal(out, expected)
    with pytest.raises(aot.NoVariantError, match=r"add 8 to matrix\.page_size"):
        kernels["flash_attention_paged"](q, k[:, :8], v[:, :8], out, scale, lengths, table)

"""QuACK's, FlashAttention's and CUTLASS's kernels from a release, against torch."""

import sys

import pytest

import aot

CLOSE = {"rtol": 2**-6, "atol": 2**-6}


@pytest.fixture(scope="module")
def kernels(release, torch):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the examples are built for sm_90a")
    torch.manual_seed(0)
    yield release("libraries")
    assert not {"cutlass", "quack", "flash_attn"} & set(sys.modules)


@pytest.fixture
def random(torch):
    return lambda *shape, dtype=torch.bfloat16: torch.randn(shape, device="cuda", dtype=dtype)


@pytest.mark.parametrize("rows", [1, 777])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_rmsnorm_matches_torch(kernels, torch, random, dtype, rows):
    dtype = getattr(torch, dtype)
    x, weight = random(rows, 4096, dtype=dtype), random(4096, dtype=dtype)
    y = torch.empty_like(x)
    # Large, to show that it is not the placeholder which QuACK compiles with.
    kernels["quack_rmsnorm"](x, weight, y, 0.5)
    expected = torch.nn.functional.rms_norm(x.float(), [4096], weight.float(), 0.5)
    torch.testing.assert_close(y, expected.to(dtype))


@pytest.mark.parametrize("columns", [4096, 32768])  # one block for a row, and a cluster
def test_softmax_matches_torch(kernels, torch, random, columns):
    x = random(333, columns) * 3
    y = torch.empty_like(x)
    kernels["quack_softmax"](x, y)
    torch.testing.assert_close(y, x.float().softmax(-1).to(x.dtype), rtol=2**-6, atol=1e-12)


def test_cross_entropy_matches_torch(kernels, torch, random):
    x, target = random(333, 32000) * 3, torch.randint(32000, [333], device="cuda")
    target[::5] = -7
    loss = random(333, dtype=torch.float32)
    kernels["quack_cross_entropy"](x, target, loss, -7)
    cross_entropy = torch.nn.functional.cross_entropy
    expected = cross_entropy(x.float(), target, ignore_index=-7, reduction="none")
    torch.testing.assert_close(loss, expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(("m", "n", "k"), [(1, 8, 8), (333, 264, 1000), (1024, 1024, 1024)])
def test_cutlasss_gemm_of_padded_matrices_matches_torch(kernels, torch, random, m, n, k):
    a, b, padded = random(m, k + 8)[:, :k], random(n, k + 16)[:, :k].T, random(m, n + 8)
    margin = padded[:, n:].clone()
    kernels["cutlass_gemm"](a, b, padded[:, :n])
    torch.testing.assert_close(padded[:, :n].float(), a.float() @ b.float(), **CLOSE)
    assert torch.equal(padded[:, n:], margin)


def attention(q, k, v, scale, causal, cap=None):
    ratio = q.shape[2] // k.shape[2]
    k, v = (t.repeat_interleave(ratio, 2) for t in (k, v))
    q, k, v = (t.float().transpose(1, 2) for t in (q, k, v))
    scores = q @ k.mT * scale
    if cap:
        scores = cap * (scores / cap).tanh()
    if causal:  # the last query sees every key
        hidden = scores.new_ones(scores.shape[2:]).triu(k.shape[2] - q.shape[2] + 1)
        scores = scores.masked_fill(hidden.bool(), -float("inf"))
    return (scores.softmax(-1) @ v).transpose(1, 2)


@pytest.mark.parametrize(
    ("batch", "queries", "keys", "heads"), [(2, 1024, 1024, 8), (3, 77, 333, 3), (1, 1, 500, 1)]
)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("ratio", [1, 4])
@pytest.mark.parametrize("size", [64, 128])
def test_attention_matches_torch(
    kernels, torch, random, size, ratio, causal, batch, queries, keys, heads
):
    q, out = (random(batch, queries, heads * ratio, size) for _ in range(2))
    k, v = (random(batch, keys, heads, size) for _ in range(2))
    kernels.get("flash_attention", causal=causal)(q, k, v, out, 0.2)
    torch.testing.assert_close(out.float(), attention(q, k, v, 0.2, causal), **CLOSE)


def test_each_soft_cap_gives_its_own_result(kernels, torch, random):
    q, k, v = random(2, 300, 8, 128), random(2, 300, 2, 128), random(2, 300, 2, 128)
    outs = {cap: torch.empty_like(q) for cap in (30, 50)}
    for cap, out in outs.items():
        # At this scale, scores reach the caps.
        kernels.get("flash_attention_capped", cap=cap)(q, k, v, out, 1.5)
        torch.testing.assert_close(out.float(), attention(q, k, v, 1.5, True, cap), **CLOSE)
    assert (outs[30] - outs[50]).abs().max() > 0.25


@pytest.mark.parametrize(
    ("fault", "message"),
    [("ratio", "hq == "), ("size", r"shape\[3\] is 96"), ("stride", "strides"), ("keys", "mV")],
)
def test_a_wrong_attention_call_launches_nothing(kernels, torch, random, fault, message):
    size = 96 if fault == "size" else 128
    q = random(2, 64, 4 if fault == "ratio" else 8, size)
    k, v = random(2, 64, 2, size), random(2, 32 if fault == "keys" else 64, 2, size)
    if fault == "stride":
        k = random(2, 64, 2, size + 4)[..., :size]
    out, launches = torch.full_like(q, 7), kernels.stats()["launches"]
    with pytest.raises(aot.NoVariantError, match=message):
        kernels.get("flash_attention", causal=True)(q, k, v, out, 0.1)
    assert kernels.stats()["launches"] == launches
    assert (out == 7).all()

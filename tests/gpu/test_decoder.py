"""A decoder layer of Llama 3 8B's sizes, whose norms, attention and SwiGLU are one release."""

import pytest

HIDDEN, HEADS, KV_HEADS, HEAD_SIZE, INNER, EPS = 4096, 32, 8, 128, 14336, 1e-5
SHAPES = {
    "q": (HIDDEN, HIDDEN),
    "k": (HIDDEN, KV_HEADS * HEAD_SIZE),
    "v": (HIDDEN, KV_HEADS * HEAD_SIZE),
    "o": (HIDDEN, HIDDEN),
    "gate": (HIDDEN, INNER),
    "up": (HIDDEN, INNER),
    "down": (INNER, HIDDEN),
}
LAUNCHES = {"rmsnorm": 2, "flash_attention": 1, "swiglu": 1}


def make_layer(torch, weights, rmsnorm, attention, swiglu):
    def rotate(x):
        steps = torch.arange(0, HEAD_SIZE, 2, device=x.device) / HEAD_SIZE
        angles = torch.arange(x.shape[1], device=x.device)[:, None, None] * 500_000.0**-steps
        a, b = x.chunk(2, -1)
        turned = a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()
        return torch.cat(turned, -1).to(x.dtype)

    def layer(x):
        batch, length, _ = x.shape
        x = x.flatten(0, 1)
        h = rmsnorm(x, weights["first_norm"], EPS)
        q, k, v = ((h @ weights[name]).view(batch, length, -1, HEAD_SIZE) for name in "qkv")
        mixed = attention(rotate(q), rotate(k), v, HEAD_SIZE**-0.5)
        x = x + mixed.reshape(-1, HIDDEN) @ weights["o"]
        h = rmsnorm(x, weights["second_norm"], EPS)
        x = x + swiglu(h @ weights["gate"], h @ weights["up"]) @ weights["down"]
        return x.view(batch, length, HIDDEN)

    return layer


def plain_layer(torch, weights):
    F = torch.nn.functional

    def attention(q, k, v, scale):
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        out = F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale, enable_gqa=True)
        return out.transpose(1, 2)

    def rmsnorm(x, w, eps):
        return F.rms_norm(x, w.shape, w, eps)

    return make_layer(torch, weights, rmsnorm, attention, lambda gate, up: F.silu(gate) * up)


@pytest.fixture(scope="module")
def weights(torch):
    torch.manual_seed(0)
    found = {name: torch.randn(shape, device="cuda") for name, shape in SHAPES.items()}
    found = {name: matrix / len(matrix) ** 0.5 for name, matrix in found.items()}
    # Sharp attention, so that its result is not an average that a wrong mask would give too.
    found["q"] *= 3
    for name in ("first_norm", "second_norm"):
        found[name] = 0.5 + torch.rand(HIDDEN, device="cuda")
    return {name: tensor.bfloat16() for name, tensor in found.items()}


@pytest.fixture
def kernels(release):
    return release("decoder")


@pytest.fixture
def layer(torch, kernels, weights):
    from aot.torch import functional

    chosen = kernels["rmsnorm"], kernels.get("flash_attention", causal=True), kernels["swiglu"]
    return make_layer(torch, weights, *map(functional, chosen))


def tokens(torch, batch=2, length=333):
    return torch.randn(batch, length, HIDDEN, device="cuda", dtype=torch.bfloat16)


def assert_matches_torch(torch, weights, x, y):
    """Against float32, `y` may be only a little worse than torch's own bfloat16 layer."""
    exact = plain_layer(torch, {name: w.float() for name, w in weights.items()})(x.float())
    ours, theirs = y - exact, plain_layer(torch, weights)(x) - exact
    error, torchs = (float(difference.norm() / exact.norm()) for difference in (ours, theirs))
    print(f"relative error {error:.5f}, and torch's {torchs:.5f}")
    assert error <= 1.1 * torchs <= 0.05
    assert ours.abs().max() <= 2 * theirs.abs().max()


def assert_ran(kernels, times):
    launches = {name: entry["launches"] for name, entry in kernels.stats()["kernels"].items()}
    assert launches == {name: count * times for name, count in LAUNCHES.items()}


def test_the_layer_matches_torch_eagerly(torch, kernels, weights, layer):
    x = tokens(torch)
    assert_matches_torch(torch, weights, x, layer(x))
    assert_ran(kernels, 1)


def test_the_layer_compiles_to_one_graph_for_every_length(torch, kernels, weights, layer):
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for length in (333, 1024):
            x = tokens(torch, length=length)
            torch._dynamo.mark_dynamic(x, 1)
            assert_matches_torch(torch, weights, x, compiled(x))
    assert_ran(kernels, 2)


def test_the_layer_replays_from_a_cuda_graph(torch, kernels, weights, layer):
    x, graph = tokens(torch), torch.cuda.CUDAGraph()
    plain_layer(torch, weights)(x)  # cuBLAS cannot start up inside a capture, as our kernels do
    with torch.cuda.graph(graph):
        y = layer(x)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_matches_torch(torch, weights, x, y)
    assert_ran(kernels, 1)

"""`aot.torch` and `aot.jax` on a real GPU."""

import importlib.util
import sys

import pytest
from gpu.test_examples import assert_normalised, rmsnorm_case
from projects import python

import aot


@pytest.fixture
def kernels(torch, release):
    return release("examples")


@pytest.fixture(scope="module")
def adapter(torch):
    return importlib.import_module("aot.torch")


def test_both_forms_pass_opcheck(torch, adapter, kernels):
    x, w, y = rmsnorm_case(torch)
    for op, args in (
        (adapter.operator(kernels["rmsnorm"]), (x, w, y.zero_(), 1e-6)),
        (adapter.functional(kernels["rmsnorm"]), (x, w, 1e-6)),
    ):
        assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor_runs_both_forms(torch, adapter, kernels, mode):
    writing, allocating = (f(kernels["rmsnorm"]) for f in (adapter.operator, adapter.functional))

    @torch.compile(fullgraph=True, mode=mode)
    def model(columns, w):
        # Inductor would keep the column-major layout here, if the operator let it.
        x = (columns.T + 1).contiguous()
        y = torch.empty_like(x)
        writing(x, w, y, 1e-6)
        return y, allocating(x, w, 1e-6)

    for _ in range(4):
        x, w, _ = rmsnorm_case(torch)
        for y in model(x.T.contiguous(), w):
            assert_normalised(torch, x + 1, w, y)


def test_outputs_of_other_dtypes_and_derived_sizes_are_allocated(torch, adapter, kernels):
    x = torch.randn(5, 256, device="cuda", dtype=torch.bfloat16)
    q = torch.empty(5, 128, device="cuda", dtype=torch.uint8)
    scale = torch.empty(5, 8, device="cuda", dtype=torch.float8_e8m0fnu)
    kernels["quantise_mxfp4"](x, q, scale)
    found = adapter.functional(kernels["quantise_mxfp4"])(x)
    for ours, expected in zip(found, (q, scale), strict=True):
        assert ours.dtype == expected.dtype
        assert torch.equal(ours.view(torch.uint8), expected.view(torch.uint8))


def test_a_miss_leaves_the_device_usable(torch, adapter, kernels):
    rmsnorm = adapter.functional(kernels["rmsnorm"])
    with pytest.raises(aot.NoVariantError, match=r"add 5120 to matrix\.hidden"):
        rmsnorm(*rmsnorm_case(torch, hidden=5120)[:2], 1e-6)
    x, w, _ = rmsnorm_case(torch)
    assert_normalised(torch, x, w, rmsnorm(x, w, 1e-6))


def test_jax_runs_a_kernel_between_its_own_operations(store_with):
    if not importlib.util.find_spec("jax_tvm_ffi"):
        pytest.skip("this GPU test needs JAX and jax-tvm-ffi")
    code = """
        import sys, jax, jax.numpy as jnp, numpy as np
        import aot, aot.jax

        kernels = aot.open("examples", store=sys.argv[1])
        rmsnorm = aot.jax.functional(kernels["rmsnorm"])

        def plain(x, w, eps):
            return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + eps) * w

        def model(norm):
            # The product is slow, so a launch on any other stream would read it unfinished.
            return jax.jit(lambda x, w: norm(jnp.dot(x, x, precision="highest"), w, 1e-6) + 1)

        ours, theirs = model(rmsnorm), model(plain)
        for seed in range(4):
            x = jax.random.normal(jax.random.key(seed), (4096, 4096))
            np.testing.assert_allclose(ours(x, x[0]), theirs(x, x[0]), rtol=1e-3, atol=1e-3)
        assert kernels.stats()["launches"] > 0

        # One function serves each device that the kernel was built for, and names the others.
        swiglu = jax.jit(aot.jax.functional(kernels["swiglu"]))
        for device in (jax.devices("cpu")[0], jax.devices("gpu")[0]):
            half = jax.device_put(x[:7].astype("float16"), device)
            np.testing.assert_allclose(swiglu(half, half), jax.nn.silu(x[:7]) * x[:7], 5e-3, 1e-3)
        try:
            rmsnorm(*jax.device_put((x, x[0]), jax.devices("cpu")[0]), 1e-6).block_until_ready()
        except Exception as error:
            assert "add host to arch" in str(error), error
            print(jax.default_backend(), "torch" in sys.modules)
    """
    assert (
        python(code, store_with("examples"), XLA_PYTHON_CLIENT_PREALLOCATE="false") == "gpu False"
    )


def test_cupys_managed_arrays_use_its_current_stream(store_with):
    pytest.importorskip("cupy", reason="this GPU test launches CuPy arrays")
    code = """
        import sys, cupy as cp, aot
        from aot.loader.bridge import Bridge

        if sys.argv[2] == "tvm-ffi":
            Bridge.of = lambda library: None
        cp.cuda.set_allocator(cp.cuda.MemoryPool(cp.cuda.malloc_managed).malloc)
        rmsnorm = aot.open("examples", store=sys.argv[1])["rmsnorm"]
        x, w = cp.full((8, 4096), 3, "float32"), cp.full(4096, 2, "float32")
        y = cp.zeros_like(x)
        cp.cuda.Device().synchronize()
        # A launch on any other stream would run at once, and the graph would be empty.
        with cp.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            rmsnorm(x, w, y, 1e-6)
            graph = stream.end_capture()
        cp.cuda.Device().synchronize()
        before = float(y.max())
        graph.launch()
        cp.cuda.Device().synchronize()
        print(x.__dlpack_device__()[0] == 13, before, round(float(y.min()), 3))
    """
    for way in ("bridge", "tvm-ffi"):
        assert python(code, store_with("examples"), way) == "True 0.0 2.0"


def test_a_usual_launch_runs_no_python_and_an_unusual_tensor_is_refused(torch, kernels):
    rmsnorm, (x, w, y), frames = kernels["rmsnorm"], rmsnorm_case(torch), []
    rmsnorm(x, w, y, 1e-6)
    sys.setprofile(lambda frame, event, arg: event == "call" and frames.append(frame))
    rmsnorm(x, w, y, 1e-6)
    sys.setprofile(None)
    assert frames == []
    with pytest.raises(aot.NoVariantError, match="x is negated"):
        rmsnorm(torch._neg_view(x), w, y, 1e-6)
    freed = torch.cat([w, w])[len(w) :]
    freed.untyped_storage().resize_(0)
    with pytest.raises(aot.NoVariantError, match="w has no memory"):
        rmsnorm(x, freed, y, 1e-6)
    assert_normalised(torch, x, w, y)


def test_a_call_that_python_checks_is_captured_on_torchs_stream(torch, kernels):
    from torch.utils.flop_counter import FlopCounterMode

    (x, w, y), graph = rmsnorm_case(torch), torch.cuda.CUDAGraph()
    y.zero_()
    with torch.cuda.graph(graph), FlopCounterMode(display=False):
        kernels["rmsnorm"](x, w, y, 1e-6)
    assert not y.any()
    graph.replay()
    assert_normalised(torch, x, w, y)

"""Unusual torch tensors and tracers, on each way into a kernel. `test_adapters.py` runs this."""

import os
import sys
import warnings

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import aot
from aot.loader import bridge, native
from aot.torch import functional, operator


def opened():
    return aot.open(store=os.environ["AOT_TEST_STORE"])


@pytest.fixture(params=["bridge", "unknown layout", "tvm-ffi", "first call"])
def kernels(request, monkeypatch):
    """With an unknown layout, the bridge does what that of 0.2.0 always does."""
    if request.param == "unknown layout":
        monkeypatch.setattr(bridge, "_kinds", {float: float, int: int, bool: int})
        monkeypatch.setattr(bridge, "_torch_layout", lambda cls: [], raising=False)
    if request.param == "tvm-ffi":
        monkeypatch.setattr(native, "_loaded", {})
        monkeypatch.setattr(bridge.Bridge, "of", lambda library: None)
    kernels = opened()
    if request.param != "first call":
        kernels["double"](grid(), grid())
    return kernels


def grid():
    return torch.arange(12.0).view(3, 4)


def resized(view, size):
    view.untyped_storage().resize_(size)
    return view


def fake():
    with FakeTensorMode():
        return torch.ones(3, 4)[1:]


REFUSED = {
    "negated": (lambda: torch._neg_view(grid()[1:]), "is negated by a flag"),
    "imaginary": (lambda: torch.ones(2, 1, dtype=torch.cfloat).conj().imag, "is negated by a flag"),
    "conjugate": (lambda: torch.ones(2, 4, dtype=torch.cfloat).conj(), "dtype is complex64"),
    "zero": (lambda: torch._efficientzerotensor(3, 4)[1:], "has no memory"),
    "fake": (fake, "has no memory"),
    "meta": (lambda: grid().to("meta")[1:], "has no memory"),
    "collective": (lambda: AsyncCollectiveTensor(grid()[1:]), "has no memory"),
    "functional": (lambda: torch._to_functional_tensor(grid()[1:]), "has no memory"),
    "sparse": (lambda: grid()[1:].to_sparse(), "has no memory"),
    "freed": (lambda: resized(grid()[1:], 0), "has no memory"),
    "shrunk": (lambda: resized(grid()[1:], 47), "needs 48 bytes of its storage.* shrunk to 47"),
    "shrunk, strided": (lambda: resized(grid()[:, :2], 39), "needs 40 bytes"),
}


@pytest.mark.parametrize("name", ["x", "y"])
@pytest.mark.parametrize("case", REFUSED)
def test_a_tensor_whose_value_is_not_in_its_memory_is_refused(kernels, case, name):
    make, message = REFUSED[case]
    tensor, before = make(), kernels.stats()["launches"]
    args = {"x": torch.ones(tensor.shape), "y": torch.ones(tensor.shape), name: tensor}
    with pytest.raises(aot.NoVariantError, match=f"{name}.{message}"):
        kernels["double"](*args.values())
    assert (kernels.stats()["launches"], kernels.stats()["misses"]) == (before, 1)


class Strict(torch.Tensor):
    @classmethod
    def __torch_function__(cls, *args, **options):
        return NotImplemented


@pytest.mark.parametrize(
    "make",
    [
        torch.nn.Parameter,
        lambda x: x[1:, 1:],
        lambda x: x[:0],
        lambda x: x[:1].expand(5, 4),
        lambda x: resized(x[:, :2], 40),
        lambda x: torch._neg_view(torch._neg_view(x)),
        lambda x: torch.from_numpy(x.numpy()[1:, :3]),
        lambda x: x.as_subclass(Strict),
        torch.inference_mode()(torch.clone),
    ],
)
def test_other_unusual_tensors_are_served(kernels, make):
    x = make(grid())
    with torch._C.DisableTorchFunction():
        expected = x * 2
    y = torch.zeros_like(expected)
    for _ in range(2):
        kernels["double"](x, y.zero_())
        assert torch.equal(y, expected)


def test_a_write_to_a_lazy_clone_leaves_its_original(kernels):
    original = grid()
    clone = torch._lazy_clone(original)
    kernels["double"](grid(), clone)
    assert torch.equal(clone, grid() * 2)
    assert torch.equal(original, grid())


def test_an_operator_resolves_a_negated_tensor():
    double, x, y = operator(opened()["double"]), grid(), grid()
    for _ in range(2):
        double(x, y)
        double(torch._neg_view(x), y)
        assert torch.equal(y, -2 * x)


class Module(torch.nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.forward = forward


def jit_trace(model, x):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it is deprecated
        return torch.jit.trace(model, x, check_trace=False)


TRACERS = {
    "make_fx": lambda model, x: make_fx(model)(x),
    "pre-dispatch": lambda model, x: make_fx(model, pre_dispatch=True)(x),
    "symbolic": lambda model, x: make_fx(model, tracing_mode="symbolic")(x),
    "export": lambda model, x: torch.export.export(Module(model), (x,)).module(),
    "jit": jit_trace,
    "jit, inference": torch.inference_mode()(jit_trace),
}


def calling(kernel):
    def model(x):
        y = torch.zeros_like(x)
        kernel(x, y)
        return y + 1

    return model


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_tracer_is_refused_a_bare_kernel_and_records_an_operator(kernels, tracer):
    trace, double = TRACERS[tracer], kernels["double"]
    with pytest.raises(aot.NoVariantError, match=r"x is being traced.* with aot\.torch"):
        trace(calling(double), grid())
    allocating = functional(double)
    for model in (calling(operator(double)), lambda x: allocating(x) + 1):
        assert torch.equal(trace(model, grid())(-grid()), 1 - 2 * grid())


def test_fx_cannot_leave_a_launch_out(kernels):
    with pytest.raises(aot.AotError):
        torch.fx.symbolic_trace(calling(kernels["double"]))


@pytest.mark.parametrize("transform", [torch.vmap, torch.func.functionalize, torch.func.jacrev])
def test_a_function_transform_is_refused_a_bare_kernel(kernels, transform):
    x = grid()[None] if transform is torch.vmap else grid()
    with pytest.raises(aot.NoVariantError, match="has no memory"):
        transform(calling(kernels["double"]))(x)


def test_what_leaves_no_launch_out_takes_a_bare_kernel(kernels):
    model = calling(kernels["double"])

    class Recorded(torch.autograd.Function):
        forward = staticmethod(lambda context, x: model(x))

    with FlopCounterMode(display=False), torch.device("cpu"):
        assert torch.equal(model(grid()), 2 * grid() + 1)
    assert torch.equal(jit_trace(Recorded.apply, grid())(-grid()), 1 - 2 * grid())
    torch.compiler.reset()
    compiled = torch.compile(model, backend="aot_eager")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the graph break
        for x in (grid(), -grid()):
            assert torch.equal(compiled(x), 2 * x + 1)


@pytest.mark.parametrize("tracer", TRACERS)
def test_torchs_layout_is_found_under_a_tracer_too(tracer):
    from aot.loader.torch_tensors import layout

    found = []
    TRACERS[tracer](lambda x: found.append(layout.__wrapped__(1)) or x + 1, grid())
    assert found[0] is not None
    assert found[0] == layout.__wrapped__(1)


def test_a_layout_that_torch_contradicts_is_not_used(monkeypatch):
    from aot.loader.torch_tensors import layout

    monkeypatch.setattr(torch.UntypedStorage, "nbytes", lambda storage: 12345)
    assert layout.__wrapped__(1) is None


def test_a_usual_launch_runs_no_python():
    double, x, y, frames = opened()["double"], torch.nn.Parameter(grid()[1:]), grid()[1:], []
    double(x, y)
    sys.setprofile(lambda frame, event, arg: event == "call" and frames.append(frame))
    double(x, y)
    sys.setprofile(None)
    assert frames == []

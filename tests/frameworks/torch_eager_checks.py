"""An eager call of `functional` goes round torch's dispatcher only if no layer there acts on it."""

import os

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import aot
from aot.torch import functional

X, W = torch.arange(24.0).view(3, 8), torch.ones(8)
Y = X * 2 + 1


@pytest.fixture
def op():
    return functional(aot.open(store=os.environ["AOT_TEST_STORE"]).get("affine.v2", step=1))


def dispatched(op, monkeypatch):
    """A list that gains an item for each call that reaches the dispatcher."""
    calls, real = [], op._op.__globals__["dispatch"]
    counting = lambda *args, **named: calls.append(1) or real(*args, **named)  # noqa: E731
    monkeypatch.setitem(op._op.__globals__, "dispatch", counting)
    return calls


def test_only_arguments_that_torch_would_pass_on_go_round_it(op, monkeypatch):
    calls, weight = dispatched(op, monkeypatch), torch.nn.Parameter(W)
    assert torch.equal(op(X, W, 2.0), Y)
    with torch.no_grad():
        assert torch.equal(op(X, weight, 2.0), Y)
    with torch.inference_mode():
        assert op(X, weight, 2.0).is_inference()
    assert calls == []
    for result in (op(X, W, 2), op(X, W, scale=2.0), op(torch._neg_view(-X), W, 2.0)):
        assert torch.equal(result, Y)
    assert op(X, weight, 2.0).grad_fn
    assert op(X.to("meta"), W.to("meta"), 2.0).is_meta
    with pytest.raises(RuntimeError, match="missing value for argument 'scale'"):
        op(X, W)
    assert len(calls) == 6


def test_modes_and_subclasses_see_the_operator(op):
    seen = []

    def note(self, function, types, args=(), named=None):
        seen.append(function)
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **named or {})

    for base, hook in ((TorchFunctionMode, "function"), (TorchDispatchMode, "dispatch")):
        with type("Mode", (base,), {f"__torch_{hook}__": note})():
            op(X, W, 2.0)
    subclass = type("Subclass", (torch.Tensor,), {"__torch_function__": classmethod(note)})
    op(X.as_subclass(subclass), W, 2.0)
    assert seen.count(op) == 3


def test_the_profiler_the_tracer_autocast_and_vmap_see_the_operator(op):
    with torch.autograd.profiler.profile() as profile:
        op(X, W, 2.0)
    assert op.name() in [event.name for event in profile.function_events]
    assert op.name() in str(torch.jit.trace(lambda x: op(x, W, 2.0), X).graph)
    assert torch.equal(torch.vmap(lambda x: op(x, W, 2.0))(X[None])[0], Y)
    torch.library.register_autocast(op, "cpu", torch.float16)
    with torch.autocast("cpu"):
        assert op(X, W, 2.0).dtype == torch.float16

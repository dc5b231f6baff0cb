"""`aot.torch.differentiable` on host kernels. `test_adapters.py` runs this file with torch."""

import copy
import os
import pickle

import pytest
import torch

import aot
from aot.torch import differentiable, functional, operator


@pytest.fixture(scope="module")
def pair():
    kernels = aot.open(store=os.environ["AOT_TEST_STORE"])
    return kernels["gate"], kernels["gate_backward"]


@pytest.fixture(scope="module")
def gate(pair):
    return differentiable(*pair, saved={"weight": "w"})


def operands(rows=3):
    return [torch.randn(*s, dtype=torch.float64, requires_grad=True) for s in ((rows, 5), (5,))]


def test_gradients_agree_with_finite_differences(gate):
    assert torch.autograd.gradcheck(lambda x, w: gate(x, w, 0.5)[0], operands())
    assert not gate(*operands(), 0.5)[1].requires_grad


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "loss",
    [
        lambda y: y.sum(),
        lambda y: (y.T.contiguous() ** 2).sum(),
        lambda y: torch.cat([y[:1].detach(), y]).square().sum(),
    ],
    ids=["expanded", "transposed", "misaligned"],
)
def test_any_layout_of_a_gradient_reaches_the_kernel(gate, loss, compiled):
    def model(x, w):
        return loss(gate(x, w, 0.5)[0])

    run = torch.compile(model, fullgraph=True, backend="aot_eager") if compiled else model
    x, w = operands()
    expected = torch.autograd.grad(loss(x * x * w * 0.5), (x, w))
    torch.testing.assert_close(torch.autograd.grad(run(x, w), (x, w)), expected)


def test_it_passes_opcheck_and_leaves_the_functional_operator_alone(pair, gate):
    assert set(torch.library.opcheck(gate, (*operands(), 0.5)).values()) == {"SUCCESS"}
    assert gate is differentiable(*pair, saved={"weight": "w"}) is not functional(pair[0])


def test_a_gradient_that_no_kernel_gives_is_an_error_and_not_zero(pair, gate):
    x, w = operands()
    partial = differentiable(*pair, {"x": "dx", "y": "dy"}, {"weight": "w"})
    partial(x, w.detach(), 1.0)[0].sum().backward()
    torch.testing.assert_close(x.grad, 2 * x * w)
    with pytest.raises(aot.UsageError, match="w needs a gradient"):
        partial(x, w, 1.0)[0].sum().backward()
    for loss in (torch.sum, lambda y: y.square().sum()):
        with pytest.raises(aot.UsageError, match="second derivative"):
            (first,) = torch.autograd.grad(loss(gate(x, w, 1.0)[0]), x, create_graph=True)
            (first.sum() + x.sum()).backward()


@pytest.mark.parametrize(
    ("gradients", "saved", "message"),
    [
        (None, None, "takes weight, and 'gate' has no such tensor as weight"),
        (None, {"weight": "scale"}, "no such tensor as scale"),
        (None, {"wieght": "w"}, "Did you mean 'weight'"),
        ({"scale": "dx"}, None, "`gradients` has 'scale'"),
        ({"x": "dy", "y": "dx"}, None, "x and its gradient dy are both inputs"),
        ({"x": "dx"}, None, "an input and an output"),
        ({"x": "dx", "w": "dx", "y": "dy"}, None, "each their own"),
    ],
)
def test_names_that_do_not_fit_are_refused(pair, gradients, saved, message):
    with pytest.raises(aot.UsageError, match=message):
        differentiable(*pair, gradients, saved)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_module_that_holds_operators_is_copied_and_pickled(pair, gate, clone):
    module = torch.nn.Module()
    module.ops = gate, functional(pair[0]), operator(pair[0])
    x, w = operands()
    expected = gate(x, w, 1.0)[0]
    trained, plain, into = clone(module).ops
    y, twice = torch.empty_like(x), torch.empty_like(x)
    into(x.detach(), w.detach(), y, twice, 1.0)
    for found in (trained(x, w, 1.0)[0], plain(x, w, 1.0)[0], y):
        assert torch.equal(found, expected)
    assert torch.equal(
        *(torch.autograd.grad(op(x, w, 1.0)[0].sum(), w)[0] for op in (gate, trained))
    )

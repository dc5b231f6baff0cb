"""`aot.torch` on host kernels. `test_adapters.py` runs this file where torch is installed."""

import os

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad

import aot
from aot.torch import functional, operator


@pytest.fixture
def kernels():
    return aot.open(store=os.environ["AOT_TEST_STORE"])


@pytest.fixture
def affine(kernels):
    return kernels.get("affine.v2", step=1)


def operands(rows=3, hidden=8, dtype=torch.float32):
    return torch.randn(rows, hidden, dtype=dtype), torch.randn(hidden, dtype=dtype)


def pair_operands(length=6):
    return torch.arange(float(length)), 10, torch.arange(length, dtype=torch.int32), True


def test_both_forms_pass_opcheck(kernels, affine):
    x, w = operands()
    cases = [
        (operator(affine), (x, w, torch.zeros_like(x), 0.5)),
        (functional(affine), (x, w, 0.5)),
        (functional(kernels["pairs"]), pair_operands()),
        (functional(kernels.get("convert", to="float32")), (x.T,)),
    ]
    for op, args in cases:
        assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}


@pytest.mark.parametrize("rows", [0, 1, 5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_both_forms_compute_the_kernel(affine, dtype, rows):
    x, w = operands(rows, dtype=dtype)
    y = torch.zeros_like(x)
    assert operator(affine)(x, w, y, scale=2) is None
    torch.testing.assert_close(y, (x.float() * w.float() * 2 + 1).to(dtype))
    assert torch.equal(functional(affine)(x, w, 2.0), y)


def test_outputs_return_in_order_with_the_sizes_that_require_decides(kernels):
    sums, picked = functional(kernels["pairs"])(*pair_operands())
    assert (sums.tolist(), picked.tolist()) == ([1, 5, 9], [11, 13, 15])
    assert picked.dtype == torch.int32


def test_an_output_has_the_layout_of_the_variant_that_takes_the_inputs(kernels):
    convert = functional(kernels.get("convert", to="float32"))
    for x in (torch.randn(3, 4), torch.randn(4, 3).T):
        assert torch.equal(convert(x), x + 1)
        assert convert(x).stride() == x.stride()


def test_one_graph_serves_every_size(kernels, affine):
    allocating, writing = functional(affine), operator(affine)
    pairs = functional(kernels["pairs"])
    counter = CompileCounterWithBackend("aot_eager")

    @torch.compile(fullgraph=True, dynamic=True, backend=counter)
    def model(x, w, ids):
        y = torch.empty_like(x)
        writing(allocating(x, w, 2.0), w, y, 3.0)
        return pairs(y.flatten(), 0, ids, False)[0]

    for rows in (3, 5, 12):
        x, w = operands(rows)
        expected = ((x * w * 2 + 1) * w * 3 + 1).view(-1, 2).sum(1)
        ids = torch.zeros(rows * 8, dtype=torch.int32)
        torch.testing.assert_close(model(x, w, ids), expected)
    assert counter.frame_count == 1
    assert kernels.stats()["launches"] == 9


def test_tracing_loads_no_library(kernels, affine):
    x, w = (tensor.to("meta") for tensor in operands())
    assert functional(affine)(x, w, 1.0).shape == x.shape
    stats = kernels.stats()
    assert stats["cache_hits"] == stats["downloads"] == stats["launches"] == 0


@pytest.mark.parametrize("compiled", [False, True])
def test_a_miss_is_counted_and_says_what_to_build(kernels, affine, compiled):
    op = functional(affine)

    def model(x, w):
        return op(x, w, 1.0) + x

    model = torch.compile(model, fullgraph=True, backend="aot_eager") if compiled else model
    with pytest.raises(aot.NoVariantError, match=r"add 16 to matrix\.hidden"):
        model(*operands(hidden=16))
    assert (kernels.stats()["misses"], kernels.stats()["launches"]) == (1, 0)


def test_other_misses_name_their_cause(kernels, affine):
    x, w = operands()
    with pytest.raises(aot.NoVariantError, match=r"add float64 to matrix\.dtype"):
        functional(affine)(x.double(), w.double(), 1.0)
    with pytest.raises(aot.NoVariantError, match=r"ranks \[3, 1\], and it takes x \[m, 8\]"):
        functional(affine)(x[None], w, 1.0)
    with pytest.raises(aot.NoVariantError, match=r"requires n == 2 \* half, and n is 5"):
        functional(kernels["pairs"])(*pair_operands(5))
    with pytest.raises(aot.NoVariantError, match="excludes them all"):
        functional(kernels.get("affine.v2", step=2, dtype="float16"))


def test_each_choice_and_each_opening_has_its_own_operator(kernels, affine):
    x, w = operands()
    assert functional(affine) is functional(affine)
    other = functional(kernels.get("affine.v2", step=2))
    torch.testing.assert_close(other(x, w, 1.0), functional(affine)(x, w, 1.0) + 1)
    again = aot.open(store=os.environ["AOT_TEST_STORE"])
    functional(again.get("affine.v2", step=1))(x, w, 1.0)
    assert (kernels.stats()["launches"], again.stats()["launches"]) == (2, 1)


def test_outputs_are_never_guessed(kernels):
    with pytest.raises(aot.UsageError, match=r"kernels\.get\('convert', to='float32'\)"):
        functional(kernels["convert"])(torch.ones(2, 2))
    assert functional(kernels.get("convert", to="fp16"))(torch.ones(2, 2)).dtype == torch.float16
    with pytest.raises(aot.UsageError, match="do not decide the dimension k"):
        functional(kernels["head"])
    y = torch.ones(2)
    operator(kernels["head"])(torch.arange(4.0), y)
    assert y.tolist() == [1, 2]


def test_what_cannot_be_an_operator_is_refused(kernels):
    with pytest.raises(aot.UsageError, match="Add `out: true`"):
        operator(kernels["undeclared"])
    with pytest.raises(aot.UsageError, match="expected a kernel"):
        operator("pairs")


def test_autograd_notices_that_a_saved_tensor_was_overwritten(affine):
    x, w = operands()
    saved = torch.ones_like(x)
    loss = (torch.ones_like(x, requires_grad=True) * saved).sum()
    operator(affine)(x, w, saved, 1.0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        operator(affine)(x, w, torch.ones_like(x), 1.0)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("rows", [slice(None), slice(1, 3)])
def test_no_gradient_passes_through_an_overwritten_output(kernels, compiled, rows):
    double = operator(kernels["double"])

    def model(a, x):
        b = a * 1
        double(x[rows], b if rows.start is None else b[rows])
        return b

    model = torch.compile(model, fullgraph=True, backend="aot_eager") if compiled else model
    for _ in range(2):
        a, x = torch.zeros(3, 4, requires_grad=True), torch.ones(3, 4)
        b = model(a, x)
        assert torch.equal(b[rows], x[rows] * 2)
        with pytest.raises(aot.UsageError, match="a gradient reached y, which a kernel overwrote"):
            b.sum().backward()
        assert a.grad is None


def test_other_ways_to_differentiate_refuse_an_overwritten_output_too(kernels):
    double, x = operator(kernels["double"]), torch.ones(3, 4)
    with forward_ad.dual_level():
        double(x, torch.zeros(3, 4))
        with pytest.raises(aot.UsageError, match="a gradient reached y"):
            double(x, forward_ad.make_dual(torch.zeros(3, 4), x))
    with pytest.raises(aot.UsageError, match="a gradient reached y"):
        torch.func.grad(lambda a: double(x, b := a * 1) or b.sum())(x)


def test_writes_that_hide_nothing_from_autograd_keep_their_gradients(kernels):
    double, x = operator(kernels["double"]), torch.ones(3, 4)
    weight = torch.zeros(3, 4, requires_grad=True)
    double(x, weight)
    double(x[:1] * 2, weight[:1])
    (weight * weight).sum().backward()
    assert weight.grad[:, 0].tolist() == [8, 4, 4]

    class Doubling(torch.autograd.Function):
        @staticmethod
        def forward(context, b):
            double(b, b)
            context.mark_dirty(b)
            return b

        @staticmethod
        def backward(context, gradient):
            return 2 * gradient

    (gradient,) = torch.autograd.grad(Doubling.apply(weight * 1).sum(), weight)
    assert torch.equal(gradient, 2 * x)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_gradient_is_never_left_out_of_a_sum(affine, compiled):
    op, (x, w) = functional(affine), operands()

    def model(x, w):
        return x + op(x, w, 1.0)

    expected = model(x, w)
    model = torch.compile(model, fullgraph=True, backend="aot_eager") if compiled else model
    y = model(x.requires_grad_(), w)
    assert torch.equal(y, expected)
    with pytest.raises(aot.UsageError, match=r"a gradient reached an output of 'affine\.v2'"):
        y.sum().backward()


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
def test_backward_raises_until_a_formula_is_registered(kernels):
    convert = functional(kernels.get("convert", to="float32"))
    x = torch.ones(2, 2, requires_grad=True)
    with pytest.raises(aot.UsageError, match="no backward formula"):
        convert(x).sum().backward()
    torch.library.register_autograd(convert, lambda context, gradient: gradient)
    (3 * convert(x)).sum().backward()
    assert x.grad.tolist() == [[3, 3], [3, 3]]

"""The GEMM on a Hopper GPU. Small whole numbers make every sum exact, so results must be equal."""

import math

import pytest
import yaml
from projects import ROOT

import aot

TILES = yaml.safe_load((ROOT / "tests/gpu/manifests/gemm/tiles.yaml").read_text())["matrix"]["tile"]
LAYOUTS = ["tt", "tn", "nt", "nn"]
EPILOGUES = {
    # Sums pass 256, where bfloat16 has no more odd numbers.
    "parity": lambda acc: acc % 2,
    "positive": lambda acc: acc > 0,
}
MARGIN = 4096
SIZES = [  # l, m, n, k
    (1, 256, 256, 64),  # whole tiles
    (1, 8, 8, 8),  # far less than a tile
    (1, 136, 264, 72),  # just over one
    (3, 328, 520, 1000),  # round the ring of stages several times
    (2, 4360, 2312, 200),  # several tiles a block, and a last band that is short
    (700, 24, 40, 16),  # more batches than blocks
]


@pytest.fixture(scope="module", autouse=True)
def needs_hopper(torch):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the GEMM is for sm_90")


@pytest.fixture
def examples(release):
    return release("examples")


@pytest.fixture
def others(release):
    return release("gemm")


def guarded(torch, shape, letter, dtype):
    """A tensor of NaN, in the middle of more. `n` makes each matrix column-major."""
    count = math.prod(shape)
    memory = torch.full((count + 2 * MARGIN,), math.nan, device="cuda", dtype=getattr(torch, dtype))
    inside = memory[MARGIN : MARGIN + count]
    return inside.view(shape) if letter == "t" else inside.view(*shape[:-2], *shape[:-3:-1]).mT


def operand(torch, shape, letter, dtype="bfloat16"):
    return guarded(torch, shape, letter, dtype).copy_(torch.randint(-3, 4, shape, device="cuda"))


def case(torch, size, layout, dtype="bfloat16", out=None):
    *batch, m, n, k = size
    a = operand(torch, (*batch, m, k), layout[0], dtype)
    b = operand(torch, (*batch, k, n), layout[1], dtype)
    return a, b, guarded(torch, (*batch, m, n), layout[2:] or "t", out or dtype)


def check(torch, kernel, a, b, c):
    kernel(a, b, c)
    assert torch.equal(c, (a.double() @ b.double()).to(c.dtype))
    assert (~c._base.isnan()).sum() == c.numel(), "it wrote outside c"


@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_every_layout_is_exact_at_every_size(torch, examples, dtype, layout, size):
    check(torch, examples["gemm"], *case(torch, size, layout, dtype))
    launched = examples.stats()["kernels"]["gemm"]["variants"]
    assert [(v["labels"]["dtype"], v["labels"]["layout"]) for v in launched] == [(dtype, layout)]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("bfloat16", 2**-7), ("float16", 2**-10)])
def test_random_values_match_torch(torch, examples, dtype, tolerance, layout):
    a, b, c = case(torch, (2, 1000, 904, 4104), layout, dtype)
    examples["gemm"](a.normal_(), b.normal_(), c)
    torch.testing.assert_close(c, (a.float() @ b.float()).to(c.dtype), rtol=tolerance, atol=5e-3)


@pytest.mark.parametrize(
    ("layout", "size"),
    [
        ("tt", (2, 131, 264, 72)),
        ("tn", (2, 131, 259, 72)),
        ("tn", (3, 2501, 2309, 136)),
        ("tn", (1, 1, 1, 8)),
        ("nt", (2, 136, 264, 67)),
        ("nt", (1, 8, 8, 1)),
        ("nn", (2, 136, 259, 72)),
    ],
    ids=str,
)
def test_only_the_contiguous_dimensions_of_a_and_b_have_a_rule(torch, examples, layout, size):
    check(torch, examples["gemm"], *case(torch, size, layout))


@pytest.mark.parametrize("size", [(2, 136, 264, 0), (1, 3, 5, 0), (2, 0, 8, 8), (0, 8, 8, 8)])
def test_an_empty_sum_is_zero_and_an_empty_result_is_no_work(torch, examples, size):
    a, b, c = case(torch, size, "tt")
    check(torch, examples["gemm"], torch.zeros_like(a), torch.zeros_like(b), c)


@pytest.mark.parametrize(
    ("layout", "name"),
    [("tt", "k"), ("tt", "n"), ("tn", "k"), ("nt", "m"), ("nt", "n"), ("nn", "m"), ("nn", "k")],
)
def test_strides_that_the_copy_engine_cannot_take_are_refused(torch, examples, layout, name):
    a, b, c = case(torch, [12 if each == name else 16 for each in "lmnk"], layout)
    with pytest.raises(aot.NoVariantError):
        examples["gemm"](a, b, c)
    assert c.isnan().all()


def test_an_infinity_reaches_only_its_own_row(torch, examples):
    a, b, c = case(torch, (2, 136, 264, 72), "tn")
    a[1, 130, 71] = math.inf
    examples["gemm"](a, b, c)
    expected = (a.double() @ b.double()).to(c.dtype)
    torch.testing.assert_close(c, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("n", [46400, 46401])
def test_a_matrix_may_have_more_than_2_to_the_31_elements(torch, examples, n):
    a, b, c = case(torch, (2, 46400, n, 8), "tn")
    examples["gemm"](a, b, c)
    for batch in range(2):
        assert torch.equal(c[batch], a[batch] @ b[batch])


def test_an_operand_may_have_more_than_2_to_the_31_elements(torch, examples):
    a = torch.empty(2, 2**19 + 8, 4096, device="cuda", dtype=torch.bfloat16).random_(-1, 2)
    b, c = operand(torch, (2, 4096, 8), "n"), guarded(torch, (*a.shape[:2], 8), "t", "bfloat16")
    examples["gemm"](a, b, c)
    for rows in (slice(0, 300), slice(-300, None)):
        assert torch.equal(c[:, rows], (a[:, rows].double() @ b.double()).to(c.dtype))


def test_a_launch_can_be_captured_and_replayed(torch, examples):
    a, b, c = case(torch, (2, 2056, 2312, 520), "tn")
    gemm, graph = examples["gemm"], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        gemm(a, b, c)
    for _ in range(50):
        a.random_(-3, 4)
        check(torch, lambda *_: graph.replay(), a, b, c)


@pytest.mark.parametrize("size", [(328, 520, 200), (2501, 2309, 136), (1, 8, 8)], ids=str)
def test_the_example_with_an_epilogue_is_a_linear_layer_and_silu(torch, examples, size):
    x, weight, y = case(torch, size, "tn")
    examples["gemm_silu"](x.normal_(std=0.3), weight.normal_(), y)
    expected = torch.nn.functional.silu(x.float() @ weight.float())
    torch.testing.assert_close(y.float(), expected, rtol=2**-8, atol=1e-4)


@pytest.mark.parametrize("k", [1000, 0])
@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_an_epilogue_sees_each_whole_sum_in_float32(torch, others, epilogue, k):
    a, b, c = case(torch, (328, 520, k), "tn")
    others.get("epilogues", epilogue=epilogue)(a, b, c)
    assert torch.equal(c, EPILOGUES[epilogue](a.double() @ b.double()).to(c.dtype))


@pytest.mark.parametrize("layout", ["tnt", "ntn"])
@pytest.mark.parametrize("tile", TILES)
def test_the_tile_does_not_change_the_result(torch, others, tile, layout):
    odd = (2, 331, 523, 200) if layout == "tnt" else (2, 328, 520, 203)
    for size in (*SIZES, odd):
        check(torch, others.get("tiles", tile=tile), *case(torch, size, layout))


@pytest.mark.parametrize("size", [(328, 520, 200), (331, 523, 200), (332, 524, 8)], ids=str)
@pytest.mark.parametrize(
    ("layout", "out"), [("tnn", "float16"), ("tnt", "float32"), ("tnn", "float32")]
)
def test_plain_matrices_take_any_dtype_and_layout_of_c(torch, others, layout, out, size):
    check(torch, others["forms"], *case(torch, size, layout, out=out))


@pytest.mark.parametrize(("n", "pitch"), [(264, 264), (264, 272), (264, 267), (259, 272)])
def test_one_b_serves_a_batch_and_c_may_be_a_slice(torch, others, n, pitch):
    a, b = operand(torch, (3, 131, 72), "t"), operand(torch, (72, n), "n")
    check(
        torch, others["forms"], a, b, guarded(torch, (3, 140, pitch), "t", "bfloat16")[:, :131, :n]
    )


@pytest.mark.parametrize(
    ("rows", "n", "out"),
    [((1, 1), 300, "float32"), ((131,), 301, "bfloat16"), ((131,), 1, "bfloat16")],
)
def test_dimensions_may_be_fixed(torch, others, rows, n, out):
    a, b = operand(torch, (*rows, 200), "t"), operand(torch, (200, n), "n")
    check(torch, others["forms"], a, b, guarded(torch, (*rows, n), "t", out))


def test_shapes_that_a_misnamed_manifest_lets_through_fail_the_launch(torch, others):
    a, b, c = case(torch, (16, 16, 8), "tn", out="float16")
    longer = guarded(torch, (16, 24), "t", "float16")
    with pytest.raises(RuntimeError, match=r"CUDA Error Code: 1$"):
        others["forms"](a, b, longer)
    assert longer.isnan().all()
    check(torch, others["forms"], a, b, c)

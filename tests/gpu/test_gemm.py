"""The GEMM on a Hopper GPU. Small whole numbers make every sum exact, so results must be equal."""

import math

import pytest
import yaml
from projects import ROOT

import aot

TILES = yaml.safe_load((ROOT / "tests/gpu/manifests/gemm/tiles.yaml").read_text())["matrix"]["tile"]
FORMS = yaml.safe_load((ROOT / "tests/gpu/manifests/gemm/splits.yaml").read_text())["matrix"][
    "form"
]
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
    (3, 8, 520, 2056),  # thin, with an odd number of steps to split
]
# For each tile of linear.yaml, an m and an n that it serves and does not divide.
LAYERS = {
    "16x64": (13, 4104),
    "32x64": (27, 4104),
    "64x32": (61, 4104),
    "64x64": (125, 4104),
    "64x96": (125, 6152),
    "64x128": (253, 4104),
    "128x96": (253, 6152),
    "128x128": (509, 4104),
    "128x160": (637, 4104),
    "128x192": (509, 6152),
    "128x224": (509, 7176),
    "128x256": (2045, 4088),
}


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
    with pytest.raises(aot.LaunchError, match=r"CUDA Error Code: 1$"):
        others["forms"](a, b, longer)
    assert longer.isnan().all()
    check(torch, others["forms"], a, b, c)


def layer(torch, m, n, k):
    """The arguments of `linear`."""
    x, weight, y = case(torch, (m, n, k), "tn")
    return x, weight, operand(torch, (n,), "t"), y


def check_biased(torch, kernel, a, b, bias, c, least=-math.inf):
    kernel(a, b, bias, c)
    assert torch.equal(c, (a.double() @ b.double() + bias).clamp(min=least).to(c.dtype))
    assert (~c._base.isnan()).sum() == c.numel(), "it wrote outside c"


@pytest.mark.parametrize("tile", LAYERS)
def test_each_tile_of_the_linear_layer_serves_its_sizes_exactly(torch, examples, tile):
    m, n = LAYERS[tile]
    for size in ((m, n, 4104), (m, n - 3, 200), (m, n, 8), (m, n, 0)):
        check_biased(torch, examples["linear"], *layer(torch, *size))
    launched = examples.stats()["kernels"]["linear"]["variants"]
    assert [variant["labels"]["tile"] for variant in launched] == [tile]


@pytest.mark.parametrize("n", [1, 40, 14344])
def test_the_linear_layer_takes_any_number_of_tokens(torch, examples, n):
    for m in (*range(36), 63, 64, 65, 96, 128, 129, 1000, 8193):
        check_biased(torch, examples["linear"], *layer(torch, m, n, 264))


@pytest.mark.parametrize("form", FORMS)
def test_a_split_sum_is_whole_before_its_bias_and_epilogue(torch, others, form):
    layout, out = FORMS[form]["layout"], FORMS[form]["out"]
    inner = {FORMS[form]["a_inner"], FORMS[form]["b_inner"]}
    odd = [size + 3 * (name not in inner) for name, size in zip("lmnk", SIZES[3], strict=True)]
    for size in (*SIZES, odd, (2, 24, 40, 0)):
        a, b, c = case(torch, size, layout, out=out)
        bias = operand(torch, c.shape[-1:], "t", out)
        check_biased(torch, others.get("splits", form=form), a, b, bias, c, least=-5)


def test_a_fixed_single_row_splits_k_and_a_bias_of_another_size_fails_the_launch(torch, others):
    x, weight, _, y = layer(torch, 1, 200, 1000)
    with pytest.raises(aot.LaunchError, match=r"CUDA Error Code: 1$"):
        others["token"](x, weight, operand(torch, (199,), "t", "float32"), y)
    assert y.isnan().all()
    check_biased(torch, others["token"], x, weight, operand(torch, (200,), "t", "float32"), y)


@pytest.mark.parametrize("m", [1, 32, 128, 2048])
def test_random_values_give_the_same_bits_on_concurrent_streams(torch, examples, m):
    x, weight, bias, y = (tensor.normal_() for tensor in layer(torch, m, 4096, 4096))
    examples["linear"](x, weight, bias, y)
    expected = x.double() @ weight.double() + bias
    torch.testing.assert_close(y.double(), expected, rtol=2**-8, atol=5e-3)
    streams = [torch.cuda.Stream() for _ in range(4)]
    results = [torch.full_like(y, math.nan) for _ in range(100)]
    torch.cuda.synchronize()
    for number, result in enumerate(results):
        with torch.cuda.stream(streams[number % 4]):
            torch.cuda._sleep(10**7 * (number < 4))  # The launches queue up behind this.
            examples["linear"](x, weight, bias, result)
    torch.cuda.synchronize()
    assert all(torch.equal(result, y) for result in results)


@pytest.mark.parametrize("captured", [False, True], ids=["stream", "graph"])
@pytest.mark.parametrize("m", [1, 16, 64, 512])
def test_a_launch_that_starts_early_waits_for_the_one_before(torch, examples, m, captured):
    """Each layer reads what the last one wrote, also as its bias, and overwrites what it read."""
    n, layers = 2048, 40
    x, y = operand(torch, (m, n), "t"), operand(torch, (m, n), "t")
    shift = torch.eye(n, device="cuda", dtype=torch.bfloat16).roll(1000, 1)
    # Each sum has one term and the bias, so float32 rounds it the same way in any order.
    weight = -shift.T.contiguous().T

    def chain():
        torch.cuda._sleep(10**7)  # The launches queue up behind this.
        for number in range(layers):
            source, result = (x, y)[:: -1 if number % 2 else 1]
            examples["linear"](source, weight, source[0], result)

    graph = torch.cuda.CUDAGraph()
    if captured:
        with torch.cuda.graph(graph):
            chain()
    for _ in range(5):
        expected = x.random_(-3, 4).clone()
        for _ in range(layers):
            expected = (expected[0].float() - expected.float().roll(1000, 1)).to(x.dtype)
        graph.replay() if captured else chain()
        assert torch.equal(x, expected)


@pytest.mark.parametrize("m", [72, 136, 1032])
def test_tiles_that_overlap_at_an_edge_write_the_same_bits(torch, examples, m):
    """Rolling the rows moves each one to another place in another tile."""
    x, weight, bias, y = (tensor.normal_() for tensor in layer(torch, m, 4104, 4096))
    rolled = torch.empty_like(y)
    examples["linear"](x, weight, bias, y)
    examples["linear"](x.roll(37, 0), weight.T.roll(21, 0).T, bias.roll(21), rolled)
    assert torch.equal(rolled, y.roll((37, 21), (0, 1)))

"""The packed conversions and the kernels on top of them, by instruction and in software."""

import numpy as np
import pytest
from kernels.conversion_rules import ConversionRules
from kernels.quantise_rules import QuantiseRules
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2

MARGIN = 1 << 16


@pytest.fixture(scope="module")
def kernels(torch, release):
    return release("conversions")


@pytest.fixture(params=[False, True], ids=["hardware", "software"])
def launch(request, torch, kernels):
    def launch(name, *args, packed=None):
        args, copies = list(args), []
        for at, arg in enumerate(args):
            if isinstance(arg, np.ndarray):
                # Each tensor lies between margins, which show a write out of bounds.
                raw = torch.from_numpy(arg.reshape(-1).view(np.uint8))
                padded = torch.nn.functional.pad(raw, (MARGIN, MARGIN), value=0xA5).cuda()
                dtype = getattr(torch, "float4_e2m1fn_x2" if at == packed else arg.dtype.name)
                args[at] = padded[MARGIN:-MARGIN].view(dtype).view(arg.shape)
                copies.append((raw, padded))
        kernels.get(name, **{} if "mxfp4" in name else {"software": request.param})(*args)
        for raw, padded in copies:
            raw.copy_(padded[MARGIN:-MARGIN])
            assert (padded[:MARGIN] == 0xA5).all() and (padded[-MARGIN:] == 0xA5).all()

    return launch


class TestOnTheGpu(ConversionRules, QuantiseRules):
    @pytest.mark.parametrize(
        ("wide", "narrow", "columns"),
        [(bfloat16, float8_e5m2, 1544), (np.float16, float8_e4m3fn, 40008)],
    )
    def test_fp8_with_rows_of_two_warps_and_rows_too_long_to_hold(
        self, launch, wide, narrow, columns
    ):
        self.check_fp8(launch, wide, narrow, columns)


def test_the_two_paths_agree_on_every_32_bit_input(torch, kernels):
    rows = 1 << 23
    counting = torch.arange(8 * rows, device="cuda", dtype=torch.int32)
    outputs = [torch.full((rows, 15), i, device="cuda", dtype=torch.int32) for i in (0, 1)]
    for start in range(-(1 << 31), 1 << 31, 8 * rows):
        bits = counting + start
        for software, y in zip((False, True), outputs, strict=True):
            convert = kernels.get("convert", software=software)
            convert(bits.view(torch.float32).view(rows, 8), bits[:rows], y)
        assert torch.equal(*outputs), hex(start)


@pytest.mark.parametrize("columns", [4096, 8192])
def test_more_than_four_billion_elements(torch, kernels, columns):
    def results(x):
        def empty(shape, dtype):
            return torch.empty(shape, device="cuda", dtype=dtype)

        q, scale = empty(x.shape, torch.float8_e4m3fn), empty(len(x), torch.float32)
        y, packed = torch.empty_like(x), empty((len(x), columns // 2), torch.uint8)
        powers = empty((len(x), columns // 32), torch.float8_e8m0fnu)
        kernels.get("quantise_fp8", software=False)(x, q, scale)
        kernels.get("dequantise_fp8", software=False)(q, scale, y)
        kernels["quantise_mxfp4"](x, packed, powers)
        return [tensor[-5:].view(torch.uint8) for tensor in (q, scale, y, packed, powers)]

    x = torch.randn(2**32 // columns + 3, columns, device="cuda", dtype=torch.bfloat16)
    for of_all, of_last in zip(results(x), results(x[-5:]), strict=True):
        assert torch.equal(of_all, of_last)

"""The packed conversions and the kernels on top of them: run on the host, compiled for GPUs."""

import ctypes
import json
import re

import numpy as np
import pytest
import tvm_ffi
from kernels.conversion_rules import ConversionRules
from kernels.quantise_rules import QuantiseRules
from projects import ROOT, python

import aot
from aot.model.dtypes import DTYPES

MANIFESTS = ROOT / "tests" / "gpu" / "manifests" / "conversions"


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    aot.build.build(MANIFESTS, store=store, arch="host", jobs=1)
    return aot.open(store=store)


def as_tensor(array, dtype):
    """NumPy exports no type of ml_dtypes, so export integers and rewrite the DLTensor's dtype."""
    capsule = array.view(f"u{array.itemsize}").__dlpack__()
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.memmove(address + 20, bytes((dtype.code, dtype.bits, dtype.lanes, 0)), 4)
    return tvm_ffi.from_dlpack(capsule)


class TestOnTheHost(ConversionRules, QuantiseRules):
    @pytest.fixture
    def launch(self, kernels):
        def launch(name, *args, packed=None):
            args = list(args)
            for at, arg in enumerate(args):
                if isinstance(arg, np.ndarray):
                    dtype = "float4_e2m1fnx2" if at == packed else arg.dtype.name
                    args[at] = as_tensor(arg, DTYPES[dtype])
            kernels.get(name, **{} if "mxfp4" in name else {"software": False})(*args)

        return launch


PTX = """
    import json, os, sys
    from pathlib import Path
    sys.path.insert(0, sys.argv[1])
    from convert import convert
    from aot.compilers.cute.variants.export import export
    from aot.model.spec import Signature, Tensor

    tensors = {"x": ("float32", ("n", 8)), "words": ("int32", ("n",)), "y": ("int32", ("n", 15))}
    signature = Signature(
        tuple(Tensor(name, *rest, None, 16, True) for name, rest in tensors.items())
    )
    for arch, software in json.loads(sys.argv[2]):
        os.environ["AOT_ARCH"] = arch
        body = lambda x, words, y, stream: convert(x, words, y, software, arch, stream)
        export(body, signature, arch, "v0", Path("object.o"))
        (dump,) = Path().glob("*.ptx")
        dump.rename(f"{arch}-{software}.txt")
"""
BF16 = {"cvt.rn.bf16x2.f32"}
FP8 = {f"cvt.rn.satfinite.{name}x2.f32" for name in ("e4m3", "e5m2")}
FP8 |= {f"cvt.rn.f16x2.{name}x2" for name in ("e4m3", "e5m2")}
FP4 = {"cvt.rn.satfinite.e2m1x2.f32"}
INSTRUCTIONS = {
    ("sm_80", False): BF16,
    ("sm_89", False): BF16 | FP8,
    ("sm_90a", False): BF16 | FP8,
    ("sm_100", False): BF16 | FP8,
    ("sm_100a", False): BF16 | FP8 | FP4,
    ("sm_120f", False): BF16 | FP8 | FP4,
    ("sm_100a", True): set(),
}


def test_each_target_uses_just_the_instructions_that_it_has(tmp_path):
    # A build leaves no PTX behind, so this drives the same export by hand.
    targets = json.dumps(list(INSTRUCTIONS))
    python(PTX, MANIFESTS, targets, cwd=tmp_path, CUTE_DSL_KEEP="ptx", CUTE_DSL_DUMP_DIR=tmp_path)
    for (arch, software), expected in INSTRUCTIONS.items():
        ptx = (tmp_path / f"{arch}-{software}.txt").read_text()
        assert f".target {arch}\n" in ptx
        assert set(re.findall(r"cvt\.\S*x2\S*", ptx)) == expected, arch


GOOD = {
    "x": "{dtype: bfloat16, shape: [m, 64]}",
    "q": "{dtype: float8_e4m3fn, shape: [m, 64], out: true}",
    "scale": "{dtype: float32, shape: [m], out: true}",
}
GOOD_FP4 = {
    "q": "{dtype: uint8, shape: [m, 32], out: true}",
    "scale": "{dtype: float8_e8m0fnu, shape: [m, 2], out: true}",
}
MISTAKES = [
    ("fp8", {"x": "{dtype: bfloat16, shape: [m, n]}"}, "add `n % 8 == 0` to require"),
    ("fp8", {"x": "{dtype: float64, shape: [m, 64]}"}, "x is Float64. Make it one of"),
    ("fp8", {"x": "{dtype: bfloat16, shape: [b, m, 64]}"}, "x has 3 dimensions"),
    ("fp8", {"x": "{dtype: bfloat16, shape: [m, 64], layout: column}"}, "dense and row-major"),
    ("fp8", {"x": "{dtype: bfloat16, shape: [m, 64], layout: strided}"}, "dense and row-major"),
    ("fp8", {"x": "{dtype: bfloat16, shape: [m, 64], align: 2}"}, "aligned to 16 bytes"),
    ("fp8", {"x": "{dtype: bfloat16, shape: [m, 128]}"}, "the shapes must be"),
    ("fp8", {"scale": "{dtype: float16, shape: [m]}"}, "scale must be a float32 vector"),
    ("fp4", {"q": "{dtype: uint8, shape: [m, 64]}"}, "the shape of q is [m, n / 2]"),
    ("fp4", {"q": "{dtype: uint8, shape: [m, 32], layout: strided}"}, "dense and row-major"),
    ("fp4", {"q": "{dtype: uint8, shape: [m, p], layout: strided}"}, "q must be dense"),
    ("fp4", {"scale": "{dtype: float8_e4m3fn, shape: [m, b], strides: [s, 1]}"}, "must be dense"),
    ("fp8", {"x": "{dtype: f16, shape: [m, 64], strides: [_, 1], stride_multiple: 64}"}, "dense"),
    ("fp4", {"tensor_scale": "float32"}, "take no tensor_scale"),
]


def test_a_manifest_that_the_kernel_would_misread_is_refused(tmp_path):
    for index, (module, changes, _) in enumerate(MISTAKES):
        args = GOOD | (GOOD_FP4 if module == "fp4" else {}) | changes
        lines = [f"kernel: k{index}", f"entry: aot.kernels.{module}:Quantise", "arch: host"]
        lines += ["params: {block: 32}", "args:", *(f"  {k}: {v}" for k, v in args.items())]
        (tmp_path / f"k{index}.yaml").write_text("\n".join(lines))
    with pytest.raises(aot.BuildError) as caught:
        aot.build.build(tmp_path, store=tmp_path / "store", jobs=1)
    errors = {item.kernel: item.error for item in caught.value.result.compiles}
    for index, (_, _, message) in enumerate(MISTAKES):
        assert message in errors[f"k{index}"]

"""Time the kernels of examples/libraries beside the same kernels exported by hand.

aot build examples/libraries --store STORE --tag libraries    where the packages are
python benchmarks/libraries.py export FOLDER                  there too
python benchmarks/libraries.py time FOLDER STORE              where the GPU and torch are
"""

import functools
import inspect
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch
import tvm_ffi
from gemm import microseconds

import aot
from aot.loader import cuda

TARGET = 1.02
ROWS, BATCH, LENGTH, HEADS = 16384, 4, 4096, 32
# Name: the kernel, its selectors, and what its adapter is called with.
CASES: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "rmsnorm": ("quack_rmsnorm", {}, {"hidden": 4096}),
    "softmax": ("quack_softmax", {}, {"columns": 4096}),
    "cross_entropy": ("quack_cross_entropy", {}, {"classes": 32000}),
    **{
        f"attention_{size}_{'causal' if causal else 'full'}": (
            "flash_attention",
            {"causal": causal},
            {"head_size": size, "ratio": 4, "causal": causal},
        )
        for size in (64, 128)
        for causal in (False, True)
    },
    # By hand, the first has the manifest's expression, and the second the library's own soft-cap.
    **dict.fromkeys(
        ("attention_capped", "attention_own_cap"),
        ("flash_attention_capped", {"cap": 50}, {"head_size": 128, "ratio": 4, "causal": True}),
    ),
}


def export(folder: Path) -> None:
    """Let each library compile as it would for itself, and link the result with nothing added."""
    os.environ.update(dict.fromkeys(("AOT_ARCH", "CUTE_DSL_ARCH", "QUACK_ARCH"), "sm_90a"))
    os.environ.update(FLASH_ATTENTION_ARCH="sm_90a", FLASH_ATTENTION_NUM_SMS="132")
    os.environ.update(QUACK_CACHE_ENABLED="0")
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples" / "libraries"))
    import cutlass
    import flash_calls
    import quack_calls
    from flash_attn.cute.utils import create_softcap_scoremod

    from aot.compilers.toolchain import find_installation
    from aot.kernels.pointwise_function import Function

    installation, real = find_installation(), cutlass.cute.compile
    runtime = cuda.runtime_files(installation.toolchain.platform.cuda)[0]

    def on_gpu(value: Any) -> Any:
        """FlashAttention's own type for a tensor, but in GPU memory, as the samples are not."""
        if type(value) is not cutlass.cute.runtime._Tensor:
            return value
        cute = cutlass.cute
        shape = tuple(cute.sym_int32() for _ in value.shape)
        strides = (*(cute.sym_int64() for _ in shape[1:]), 1)
        return cute.runtime.make_fake_tensor(value.element_type, shape, strides, assumed_align=16)

    def save(name: str, function: Any, *args: Any, **options: Any) -> Any:
        code = str(folder / f"{name}.o")
        compiled = real(function, *map(on_gpu, args), **options)
        compiled.export_to_c(code, function_name=name, host_cpu="x86-64")
        libraries = [installation.archive, runtime, "-lm"]
        subprocess.run(["cc", "-shared", code, *libraries, "-o", folder / f"{name}.so"], check=True)
        slots = [slot for slot in inspect.signature(function).parameters if slot != "stream"]
        (folder / f"{name}.json").write_text(json.dumps(slots))
        return lambda *args: None

    names = ("score", "batch", "head", "q_idx", "kv_idx", "seqlen_info", "aux_tensors")
    score_mods = {
        "attention_capped": Function(names, "50 * tanh(score * (1 / 50))"),
        "attention_own_cap": create_softcap_scoremod(50.0),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, (_, _, values) in CASES.items():
        cutlass.cute.compile = functools.partial(save, name)
        more = {"score_mod": score_mods[name]} if name in score_mods else {}
        getattr(quack_calls, name, flash_calls.attention)(cutlass.BFloat16, **values, **more)


def arguments(name: str, values: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """A call's arguments in the manifest's order, and the name of the output."""
    random = functools.partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    if size := values.get("head_size"):
        q, out = (random(BATCH, LENGTH, HEADS, size) for _ in range(2))
        k, v = (random(BATCH, LENGTH, HEADS // values["ratio"], size) for _ in range(2))
        return {"mQ": q, "mK": k, "mV": v, "mO": out, "softmax_scale": size**-0.5}, "mO"
    (columns,) = values.values()
    x = random(ROWS, columns)
    if name == "cross_entropy":
        target, loss = torch.randint(columns, [ROWS], device="cuda"), random(ROWS).float()
        return {"mX": x, "mTarget": target, "mLoss": loss, "ignore_index": -100}, "mLoss"
    if name == "rmsnorm":
        return {"mX": x, "mW": random(columns), "mO": torch.empty_like(x), "eps": 1e-6}, "mO"
    return {"mX": x, "mO": torch.empty_like(x)}, "mO"


def compare(name: str, folder: Path, release: Any) -> dict[str, Any]:
    kernel, selectors, values = CASES[name]
    given, output = arguments(name, values)
    ours = functools.partial(release.get(kernel, **selectors), *given.values())
    ours()
    expected = given[output].clone()
    given[output].zero_()
    # A bare export keeps a slot for each parameter that was None.
    slots = json.loads((folder / f"{name}.json").read_text())
    filled = map({**given, "aux_data": (None, None)}.get, slots)
    module = tvm_ffi.load_module(str(folder / f"{name}.so"))
    by_hand = functools.partial(module[name], *filled)
    by_hand()
    torch.testing.assert_close(given[output], expected, rtol=2**-6, atol=2**-7)
    release_time, hand_time = microseconds([ours, by_hand])
    times = {"release": round(release_time, 1), "by_hand": round(hand_time, 1)}
    return {"case": name, "microseconds": times, "ratio": round(release_time / hand_time, 3)}


def time(folder: Path, store: str) -> None:
    release = aot.open("libraries", store=store)
    print(json.dumps({"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}))
    slow = []
    for name in CASES:
        report = compare(name, folder, release)
        print(json.dumps(report), flush=True)
        slow += [name] * (report["ratio"] > TARGET)
    if slow:
        sys.exit(f"over {TARGET} times the time of the export by hand: {', '.join(slow)}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["export", folder]:
            export(Path(folder).resolve())
        case ["time", folder, store]:
            time(Path(folder).resolve(), store)
        case _:
            sys.exit(__doc__)

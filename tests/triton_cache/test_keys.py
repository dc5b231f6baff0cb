"""Each way for a value to reach a Triton kernel. Triton's own key misses most of them."""

import json
import shutil

import pytest
from triton_cache.programs import TritonSite

# What a module defines from V, what its kernel stores, and any further parameter and argument.
CASES = {
    "constexpr_global": ("C = tl.constexpr(V)", "C"),
    "constexpr_of_a_module": ("from lib import settings", "settings.C"),
    "integer_of_a_module": ("from lib import settings", "settings.N"),
    "global_dtype": ("D = (tl.float16, tl.bfloat16)[V - 1]", "tl.load(y).to(D).to(tl.float32)"),
    "alias_of_a_builtin": ("F = (tl.exp, tl.log)[V - 1]", "F(tl.load(y))"),
    "alias_of_libdevice": (
        "from triton.language.extra import libdevice as d\nF = (d.fast_expf, d.exp)[V - 1]",
        "F(tl.load(y))",
    ),
    "named_tuple": ("import collections\nT = collections.namedtuple('T', 'n')(V)", "T.n"),
    "constexpr_function": ("@triton.constexpr_function\ndef f():\n    return V", "f()"),
    "helpers_default": ("@triton.jit\ndef f(c: tl.constexpr = V):\n    return c", "f()"),
    "number_or_text": ("ARGS = ((1, '1')[V - 1],)", "1.0 if A == 1 else 2.0", ", A: tl.constexpr"),
}
MODULE = """
V, ARGS = int(os.environ["V"]), ()
{}
@triton.jit
def kernel(y{}):
    tl.store(y, {})
"""
PROGRAM = """
    import importlib, re
    found = {}
    for name in sys.argv[1:]:
        module = importlib.import_module(f"lib.{name}")
        try:
            ptx = module.kernel[(1,)](X, *module.ARGS).asm["ptx"].partition(".file")[0]
            found[name] = re.sub(r"\\s*//.*", "", ptx)
        except triton.CompilationError:
            found[name] = "refused"
    print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    site = TritonSite(tmp_path_factory.mktemp("triton"))
    site.install("settings", "N = int(os.environ['V'])\nC = tl.constexpr(N)")
    for name, (setup, value, *more) in CASES.items():
        site.install(name, MODULE.format(setup, "".join(more), value))
    found = {"first": site.run(PROGRAM, *CASES, V=1, disk="same")}
    found["changed"] = site.run(PROGRAM, *CASES, V=2, disk="same")
    found["plain"] = site.run(PROGRAM, *CASES, V=2, cached=False)
    place = tmp_path_factory.mktemp("other") / "place"
    moved = TritonSite(shutil.copytree(site.root, place, symlinks=True))
    found["moved"] = moved.run(PROGRAM, *CASES, V=2, AOT_JIT_ON_MISS="error", AOT_JIT_VERIFY=1)
    return found


@pytest.mark.parametrize("name", CASES)
def test_a_changed_input_gets_the_kernel_that_plain_triton_compiles(runs, name):
    first, changed, plain, moved = (json.loads(run.printed)[name] for run in runs.values())
    assert changed == plain == moved
    assert first != changed or first == "refused"


def test_another_machine_and_path_compile_nothing_and_get_the_same_bytes(runs):
    compiled = [one for one in json.loads(runs["moved"].printed).values() if one != "refused"]
    assert len(compiled) >= 8 and runs["moved"].counts == (len(compiled), 0)
    assert runs["moved"].report["mismatches"] == 0
    assert runs["moved"].report["by_compiler"]["triton"]["hits"] == len(compiled)


def test_a_miss_is_explained(runs):
    reasons = {one["kernel"]: one["reason"] for one in runs["changed"].report["misses"]}
    assert "global lib.constexpr_global.C is 2, and was 1" in reasons["lib.constexpr_global.kernel"]
    assert "global lib.settings.C is 2, and was 1" in reasons["lib.constexpr_of_a_module.kernel"]

"""Each compiler with no GPU: its record, its failures, and the gate on a release."""

import sys

import pytest
from cache.machines import Site
from projects import run
from triton_cache.programs import PROLOGUE, TritonSite

from aot.store import record_files

KERNELS = """
    @triton.jit
    def fill(x, VALUE: tl.constexpr):
        tl.static_assert(VALUE > 0)
        tl.store(x, VALUE)

    # The front end refuses the first candidate, and ptxas the second.
    @triton.autotune([triton.Config({"BLOCK": size}) for size in (1, 2, 32, 64)], key=["n"])
    @triton.jit
    def tuned(x, n, BLOCK: tl.constexpr):
        tl.static_assert(BLOCK > 1)
        if BLOCK == 2 and FAILS_LATE:
            tl.inline_asm_elementwise("wrong $0;", "=r", [], tl.int32, False, 1)
        tl.store(x + tl.arange(0, BLOCK), n)

    FAILS_LATE = tl.constexpr(bool(os.environ.get("FAILS_LATE")))
"""
# Triton asks torch for the GPU's name, and these programs have no torch.
NO_DRIVER = """\
import sys, types, triton
named = types.SimpleNamespace(get_device_name=lambda: "NVIDIA H100")
triton.runtime.driver.active.get_device_interface = lambda: named
X = triton.runtime.jit.MockTensor(triton.language.float32)
"""
LAUNCH = """
    from lib.kernels import fill, tuned
    try:
        fill[(1,)](X, int(sys.argv[1]))
    except triton.CompilationError:
        pass
    tuned[(1,)](X, 16)
    print(tuned.best_config.kwargs["BLOCK"])
"""
COMPILE = """
    from lib.fill import Fill
    try:
        launch(Fill(json.loads(sys.argv[1])))
    except Exception:
        pass
"""
STRICT = "--release", "prod", "--on-miss", "error"
GATE = "--arch", "h100", *STRICT


def record(site, program, *args, **env):
    (path := site.root / "a.record").unlink(missing_ok=True)
    done = site.run(program, *args, options=("--arch", "h100", "--record", path), **env)
    return done, record_files.read(path)


def build(site):
    command = [sys.executable, "-m", "aot", "build", "a.record", "--tag", "prod"]
    return run([*command, "--store", site.store], site.root, **site.environment())


@pytest.fixture
def triton(tmp_path):
    site = TritonSite(tmp_path)
    site.prologue = NO_DRIVER
    site.install("kernels", KERNELS)
    return site


def test_tritons_launches_and_candidates_serve_a_gpu_which_then_tunes(triton):
    _, found = record(triton, LAUNCH, 1)
    kernels = sorted(one.kernel for one in found.compiles)
    assert (kernels, found.skipped) == (["lib.kernels.fill", *["lib.kernels.tuned"] * 3], [])
    assert build(triton).returncode == 0
    assert triton.run(LAUNCH, 1, options=GATE).counts == (4, 0)
    other = triton.run(LAUNCH, 2, options=GATE, succeeds=False)
    assert other.reasons() == ["argument VALUE is 2, and was 1"]
    triton.prologue = PROLOGUE
    served = triton.run(LAUNCH, 1, options=STRICT, FASTEST=3)
    assert (served.printed, served.counts, served.report["tunings"]) == ("64", (4, 0), 1)


def test_a_caught_failure_of_triton_is_named_unless_a_tuner_expects_it(triton):
    done, found = record(triton, LAUNCH, 0, FAILS_LATE=1)
    assert done.printed.endswith("32") and len(found.compiles) == 2
    reason = "it failed to compile, with CompileTimeAssertionFailure"
    assert found.skipped == [("lib.kernels.fill", reason)]
    assert f"lib.kernels.fill: {reason}" in build(triton).stderr


def test_a_caught_failure_of_the_dsl_is_named_and_fails_the_gate(tmp_path):
    site = Site(tmp_path)
    done, found = record(site, COMPILE, '"secret"')
    assert [kernel for kernel, _ in found.skipped] == ["lib.fill.Fill"]
    assert "lib.fill.Fill failed to compile" in done.errors and "secret" not in str(found)
    record(site, COMPILE, 1)
    assert build(site).returncode == 0
    assert site.run(COMPILE, 1, options=GATE).counts == (1, 0)
    other = site.run(COMPILE, 2, options=GATE, succeeds=False)
    assert other.reasons() == ["attribute value is 2, and was 1"]
    assert site.run(COMPILE, 2, options=(*GATE[:-1], "warn")).reasons() == other.reasons()
    failed = site.run(COMPILE, '"text"', options=GATE, succeeds=False)
    assert "error: lib.fill.Fill: it failed to compile" in failed.errors

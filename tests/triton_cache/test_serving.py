"""Triton's kernels, tuning results and C modules in the cache, in records and in releases."""

import json
import shutil
import sys
import venv

import pytest
from fleets import Fleet
from projects import ROOT, Project, run
from services import BUCKET
from triton_cache.programs import TritonSite, triton_folder

from aot.store import record_files

KERNELS = """
    from triton.experimental import gluon
    from triton.experimental.gluon import language as gl
    from triton.language.extra import libdevice

    @triton.jit
    def squash(x, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(x + at, libdevice.tanh(tl.load(x + at, at < n)), at < n)

    @gluon.jit
    def clear(x, BLOCK: gl.constexpr):
        gl.store(x + gl.arange(0, BLOCK, gl.BlockedLayout([1], [32], [4], [0])), 0.0)

    @triton.autotune([triton.Config({"BLOCK": size}) for size in (32, 3, 64)], key=["n"])
    @triton.jit
    def tuned(x, n, BLOCK: tl.constexpr):
        tl.static_assert(BLOCK > 3)
        tl.store(x + tl.arange(0, BLOCK), n)
"""
TUNE = """
    from lib.kernels import tuned
    tuned[(1,)](X, 16)
    print(tuned.best_config.kwargs["BLOCK"], len(measured))
"""
EVERYTHING = """
    from triton.runtime.build import compile_module_from_src
    from lib.kernels import clear, squash, tuned

    heard = []
    triton.knobs.compilation.listener = lambda **facts: heard.append(facts["cache_hit"])
    kernel = squash[(1,)](X, 1024, int(os.environ.get("BLOCK", 128)), num_warps=2)
    assert {"source", "ttir", "ttgir", "llir", "ptx", "cubin"} <= set(kernel.asm)
    assert all(os.environ["TRITON_CACHE_DIR"] in path for path in kernel.metadata_group.values())
    assert (kernel.metadata.num_warps, kernel.src.fn, len(heard)) == (2, squash, 1)
    clear[(1,)](X, 128)
    tuned[(1,)](X, 16)
    source = '''#include <Python.h>
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "own", "built", -1};
    PyMODINIT_FUNC PyInit_own(void) { return PyModule_Create(&module); }'''
    print(launched[:2], launched[-1], compile_module_from_src(source, "own").__doc__)
"""
STRICT = "--release", "prod", "--on-miss", "error"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A site whose store has only the release `prod`, built with nothing installed but Triton."""
    site = TritonSite(tmp_path_factory.mktemp("built"))
    site.install("kernels", KERNELS)
    site.record = site.root / "all.record"
    site.first = site.run(EVERYTHING, options=("--record", site.record), store=site.root / "cache")
    # It has this environment's packages, less the DSL, which only a .pth file puts on the path.
    venv.create(site.root / "bare", symlinks=True)
    folders = [one for one in sys.path if one.endswith("site-packages")]
    site.bare = {
        "PYTHONPATH": ":".join(map(str, [ROOT, ROOT / "worker", triton_folder(), *folders]))
    }
    site.python = site.root / "bare/bin/python"
    assert run([site.python, "-c", "import cutlass"], **site.bare).returncode == 1
    site.result = json.loads(aot(site, "build", site.record, "--tag", "prod", "--json").stdout)
    return site


def aot(site, *words, store=None, status=0, **env):
    command = [site.python, "-m", "aot", *words, "--store", store or site.store]
    done = run(command, site.root, **site.bare | env)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def test_a_second_machine_compiles_and_tunes_nothing_and_needs_no_gcc(built):
    assert (built.first.counts, built.first.report["tunings"]) == ((0, 4), 1)
    for options, store in ((STRICT[2:], built.root / "cache"), (STRICT, built.store)):
        done = built.run(EVERYTHING, options=options, store=store, CC="/bin/false", FASTEST=2)
        assert (done.printed, done.counts) == (built.first.printed, (3, 0))
        assert (done.report["tuning_hits"], done.report["tunings"]) == (1, 0)
        assert done.errors.startswith("aot.jit: triton: hits 3, compiles 0, tuning hits 1, saved")


def test_a_release_counts_the_time_that_tuning_took_as_saved(site):
    site.install("kernels", KERNELS)
    slow = "\n    import time\n    benchmark = lambda call, **options: time.sleep(1) or [1.0] * 3"
    site.run(slow + TUNE, options=("--record", site.root / "a.record"), store=site.root / "cache")
    build = sys.executable, "-m", "aot", "build", "a.record", "--store", site.store, "--tag", "prod"
    assert run(build, site.root, PYTHONPATH=triton_folder()).returncode == 0
    assert site.run(TUNE, options=STRICT).report["seconds_saved"] >= 3


def test_a_release_names_what_it_lacks(built):
    other = built.run(EVERYTHING, options=STRICT, succeeds=False, BLOCK=256)
    assert other.reasons() == ["argument BLOCK is 256, and was 128"]
    other = built.run(TUNE, options=STRICT, succeeds=False, GPU="NVIDIA H200")
    assert other.reasons()[0] == "the GPU model is NVIDIA H200, and was NVIDIA H100"


def test_the_commands_on_releases_need_no_dsl(built, tmp_path):
    listed = json.loads(aot(built, "show", "prod", "--json").stdout)["recorded"]
    assert {one["compiler"] for one in listed} == {"triton"} and len(listed) == 6
    assert "lib.kernels.tuned (tuning) sm_90a" in aot(built, "show", "prod").stdout
    assert "0 problems" in aot(built, "audit", "prod", "--rebuild").stdout
    assert "no variant differs" in aot(built, "diff", "prod", "prod").stdout
    assert "triton 3." in aot(built, "doctor", "prod").stdout
    aot(built, "export", "prod", tmp_path / "image", "--oci")
    aot(built, "export", "prod", tmp_path / "wheel", "--wheel")
    (wheel,) = (tmp_path / "wheel").glob("*.whl")
    shutil.unpack_archive(wheel, tmp_path / "installed", "zip")
    (store,) = (tmp_path / "installed/cute_aot_releases").iterdir()
    assert built.run(TUNE, options=STRICT, store=store).printed == "32 0"


def test_a_release_holds_triton_beside_a_manifest_and_keeps_it(built, tmp_path, monkeypatch):
    project = Project(tmp_path)
    shutil.copytree(built.store, project.store)
    monkeypatch.syspath_prepend(triton_folder())
    kept = project.build(tag="prod", keep_rest=True).release
    assert (
        kept
        == project.json("build", project.folder, built.record, PYTHONPATH=triton_folder())[
            "release"
        ]
    )
    assert project.shifted("prod") == 21
    assert built.run(TUNE, options=STRICT, store=project.store).printed == "32 0"


def test_a_worker_that_has_only_triton_builds_the_same_release(built, tmp_path, monkeypatch):
    fleet = Fleet(tmp_path, None)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "executable", str(built.python))
            fleet.start(1, **built.bare)
        result = fleet.json("build", built.record, AOT_BROKER=fleet.redis.url)
    finally:
        fleet.close()
    assert (result["release"], result["compiled"]) == (built.result["release"], 4)


def test_late_compiles_and_tunings_are_reported_and_built(built, url, tmp_path):
    store, late = shutil.copytree(built.store, tmp_path / "store"), tmp_path / "late.record"
    given = {"store": store, "BLOCK": 256, "GPU": "NVIDIA H200", "FASTEST": 2}
    first = built.run(EVERYTHING, options=STRICT[:2], AOT_METRICS_URL=url, **given)
    aot(built, "cover", "prod", store=store, status=1, AOT_METRICS_URL=url)
    aot(built, "misses", "--record", late, store=store, AOT_METRICS_URL=url)
    assert len(record_files.read(late).compiles) == 2
    aot(built, "build", late, "--tag", "prod", "--keep-rest", store=store)
    aot(built, "cover", "prod", store=store, AOT_METRICS_URL=url)
    assert built.run(EVERYTHING, options=STRICT, **given | {"FASTEST": 1}).printed == first.printed


def test_ranks_compile_and_tune_once_and_agree(site):
    site.install("kernels", KERNELS)
    program = """
        import multiprocessing
        from lib.kernels import tuned
        context = multiprocessing.get_context("fork")
        together = context.Barrier(8)

        def rank(number):
            os.environ["FASTEST"] = str(1 + number % 2)
            together.wait()
            tuned[(1,)](X, 16)
            return launched[-1]

        with context.Pool(8) as pool:
            print(len(set(pool.map(rank, range(8), chunksize=1))))
    """
    done = site.run(program)
    assert (done.printed, done.counts, done.report["tunings"]) == ("1", (7, 2), 1)


@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_of_two_machines_that_tune_at_once_the_first_to_write_wins(site, kind, request):
    store = site.store
    if kind == "s3":
        store, _ = f"s3://{BUCKET}/{site.root.name}", request.getfixturevalue("s3")
    site.install("kernels", KERNELS)
    # The second machine is measuring when the first starts and finishes.
    program = f"""
    import subprocess
    if "LATER" in os.environ:
        measure = benchmark
        def benchmark(call, **options):
            if not measured:
                env = os.environ | dict(FASTEST="1", AOT_CACHE_DIR="other-disk")
                del env["LATER"]
                subprocess.run([sys.executable, __file__], env=env, check=True)
            return measure(call, **options)
    {TUNE}"""
    done = site.run(program, store=store, LATER=1, FASTEST=2, AOT_JIT_TIMEOUT=60)
    assert (done.printed, done.report["tunings"]) == ("32 2\n32 2", 2)


def test_a_result_from_an_outage_gives_way_to_the_stores(site):
    site.install("kernels", KERNELS)
    assert site.run(TUNE, store=site.root / "elsewhere", disk="apart", FASTEST=2).printed == "64 2"
    assert site.run(TUNE).printed == "32 2"
    assert site.run(TUNE, disk="apart").printed == "32 0"


def test_what_needs_the_compiler_is_counted_and_other_compilers_can_be_left_out(site):
    site.install("kernels", KERNELS)
    program = "from lib.kernels import squash\nsquash[(1,)](X, 16, 16)"
    done = site.run(program, TRITON_ALWAYS_COMPILE=1)
    assert done.reasons("bypassed") == ["the setting always_compile needs the compiler to run"]
    done = site.run(program, options=("--compilers", "cute", "--on-miss", "error"))
    assert (done.counts, done.errors) == ((0, 0), "")


def test_a_release_serves_whether_or_not_inductor_has_chosen_torchs_ptxas(site):
    program = """
        import torch
        from lib.kernels import squash
        squash[(1,)](X, 1024, 128)
        print(launched)
    """
    site.install("kernels", KERNELS)
    own = (triton_folder() / "triton/backends/nvidia/bin/ptxas").read_bytes()
    torchs, users = site.root / "torch/bin/ptxas", site.root / "ptxas"
    torchs.parent.mkdir(parents=True)
    (site.root / "torch/__init__.py").write_text("class Tensor: pass")
    for path in (torchs, users):
        path.write_bytes(own + bytes(path))
        path.chmod(0o755)
    record, inductor = site.root / "a.record", {"TRITON_PTXAS_PATH": torchs}
    first = site.run(program, options=("--record", record), store=site.root / "cache", **inductor)
    build = sys.executable, "-m", "aot", "build", record, "--store", site.store, "--tag", "prod"
    done = run(build, site.root, PYTHONPATH=triton_folder(), **inductor)
    assert done.returncode == 0, done.stderr

    for env in ({}, inductor):
        assert site.run(program, options=STRICT, **env).printed == first.printed
    # Triton 3.9 takes the second of these for Hopper too.
    chosen = {"TRITON_PTXAS_PATH": users, "TRITON_PTXAS_BLACKWELL_PATH": users}
    refused = site.run(program, options=STRICT, succeeds=False, **chosen)
    assert "the ptxas differs" in refused.errors

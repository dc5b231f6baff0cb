"""One release for several platforms, built by workers with CUDA 12 and CUDA 13 toolchains.

No aarch64 worker can run here, so that platform is a copy of another with its name changed.
"""

import os
import re
import shutil
import sys

import pytest
from fleets import Fleet
from projects import ROOT, damage, python
from versions import matrix
from versions.libraries import make_cuda

import aot
from aot.base.digests import digest
from aot.dashboard.app import create_app
from aot.dashboard.backends import Backends
from aot.formats.index import encode_indexes
from aot.store import open_store, releases

pytestmark = pytest.mark.full

BOTH = ["x86_64-cu12", "x86_64-cu13"]
# It launches on the stand-in GPU, and prints which of the release's libraries that loaded.
CHOOSE = """
    import ctypes, sys, aot
    from aot.loader import cuda
    from stand_ins import FakeTensor
    cuda.runtime_files = lambda major: []  # the wheels' copies need a real driver
    for flavour in sys.argv[3:]:
        ctypes.CDLL(f"libcudart.so.{flavour}")
    x = FakeTensor("float32", (1000,), (1,), device=(2, 0))
    try:
        aot.open(store=sys.argv[1], cache_dir=sys.argv[2])["scale"](x, x, 2.0)
    except aot.CompatibilityError as error:
        print(error)
    print(open("/proc/self/maps").read())
"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("platforms"), None)
    try:
        shutil.rmtree(fleet.folder)
        assert fleet.run("init", "src").returncode == 0
        fleet.edit("scale.yaml", "sm_80, ", "")
        fleet.edit("scale.yaml", ", float16]", "]")
        fleet.start(0)
        for executable in (matrix.newest_python(), matrix.environment(matrix.OLDEST)):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(sys, "executable", str(executable))
                worker = fleet.add_worker()
            worker.wait_ready()
        fleet.report = fleet.build(broker=fleet.redis.url, toolchain=BOTH)
        fleet.indexes = releases.read_indexes(open_store(fleet.store), fleet.report.release)
        fleet.build(broker=fleet.redis.url, toolchain=BOTH[1], tag="one")
        libraries = list(fleet.store.glob("releases/**/*.so"))
        for flavour in (12, 13):
            make_cuda(fleet.root / f"cu{flavour}", flavour, libraries)
        fleet.write("../cu-none/libcudart.so.13", "")
        yield fleet
    finally:
        fleet.close()


def relabelled(fleet, *indexes):
    """Store a release of these indexes, with the files of the one that was built."""
    data = encode_indexes(indexes)
    folder = fleet.store / "releases"
    shutil.copytree(folder / fleet.report.release, folder / digest(data))
    open_store(fleet.store).put(releases.index_key(digest(data)), data)
    return digest(data)


def on(machine, index):
    return index._replace(platform=index.platform._replace(machine=machine))


def test_each_platform_is_built_by_the_workers_that_have_its_toolchain(fleet):
    built = [(item.platform, item.worker, item.arch) for item in fleet.report.compiles]
    assert built == [
        (platform, worker, arch)
        for platform, worker in zip(BOTH, ("w1", "w0"), strict=True)
        for arch in ("host", "sm_90a")
    ]
    assert [index.platform.dsl for index in fleet.indexes] == ["4.6.2", "4.9.0"]
    again = fleet.json(
        "build", "src", "--broker", fleet.redis.url, "--toolchain", ",".join(BOTH[::-1])
    )
    assert (again["release"], again["compiled"], again["cached"]) == (fleet.report.release, 0, 4)


def test_a_platform_that_cannot_be_built_is_refused_before_any_compile(fleet):
    with pytest.raises(aot.UsageError, match="no worker has toolchain aarch64-cu13"):
        fleet.build(broker=fleet.redis.url, toolchain=[*BOTH, "aarch64-cu13"])
    with pytest.raises(aot.UsageError, match=r"not x86_64-cu12\. It builds for x86_64-cu13"):
        fleet.build(broker="", toolchain=BOTH)


@pytest.mark.parametrize(
    ("driver", "installed", "loaded", "runtime", "expected"),
    [
        (13000, [12, 13], [], 12080, 13),
        (12080, [12, 13], [], 12080, 12),
        (13000, [12], [], 12080, 12),
        (13000, [12, 13], [12], 12080, 12),  # as beside a torch for cu128
        (13000, [12, 13], [12], 12060, 13),  # and beside one for cu126
        (12060, [12, 13], [], 12080, "needs a driver for CUDA 12.8"),
    ],
)
def test_the_loader_picks_the_flavour_that_suits(
    fleet, driver, installed, loaded, runtime, expected
):
    # The last folder's empty file ends the search, before it reaches a toolkit of this machine.
    folders = ":".join(str(fleet.root / f"cu{flavour}") for flavour in (*installed, "-none"))
    env = {"LD_LIBRARY_PATH": folders, "PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"}
    output = python(
        CHOOSE, fleet.store, fleet.cache, *loaded, DRIVER=driver, RUNTIME=runtime, **env
    )
    mapped = [
        index.platform.cuda
        for index in fleet.indexes
        if index.kernels["scale"].libraries["sm_90a"].digest in output
    ]
    if isinstance(expected, str):
        assert (expected in output, mapped) == (True, [])
    else:
        assert (re.findall(r"launch \d+", output), mapped) == (["launch 4"], [expected])


def test_the_loader_picks_its_own_host(fleet):
    twelve, thirteen = fleet.indexes
    mixed = relabelled(fleet, twelve, on("aarch64", thirteen))
    assert fleet.json("doctor", mixed)["checks"][-1]["detail"].endswith("as x86_64-cu12.")
    report = fleet.json("verify", mixed, "--arch", "host")
    assert [(one["platform"], one["state"]) for one in report["results"]] == [
        ("aarch64-cu13", "unverified"),
        ("x86_64-cu12", "verified"),
    ]
    foreign = relabelled(fleet, on("aarch64", twelve), on("aarch64", thirteen))
    with pytest.raises(aot.CompatibilityError, match="aarch64-cu12, aarch64-cu13, and this host"):
        fleet.open(foreign)


def test_a_gated_build_verifies_each_platform_that_is_not_waived(fleet):
    options = {"broker": fleet.redis.url, "toolchain": BOTH, "verify": True}
    found = fleet.build(**options, waive=["sm_90a", BOTH[0]]).verification
    assert (found["variants"], found["verified"], found["unverified"]) == (4, 1, 3)


def test_show_and_diff_name_the_platforms(fleet):
    shown = fleet.json("show")
    assert (list(shown["platforms"]), shown["variants"]) == (BOTH, 4)
    assert "sm_90a for x86_64-cu12: 1 variant" in fleet.run("show").stdout
    assert fleet.run("diff", "one", "latest").stdout.splitlines()[1:] == [
        *("scale host for x86_64-cu12", "  added dtype=float32"),
        *("scale sm_90a for x86_64-cu12", "  added dtype=float32"),
    ]


def test_fetch_export_audit_and_gc_cover_every_platform(fleet, tmp_path, monkeypatch):
    names = {one.digest for i in fleet.indexes for one in i.kernels["scale"].libraries.values()}
    assert fleet.json("fetch", "--cache-dir", tmp_path / "cache")["downloads"] == len(names) == 4
    fleet.json("export", "latest", tmp_path / "copy")
    copy = Fleet(tmp_path, None)
    copy.store = tmp_path / "copy"
    for path in copy.store.rglob("*"):
        os.utime(path, (0, 0))
    assert copy.json("gc", "--releases", "--apply")["releases"] == []
    assert {path.stem for path in copy.store.rglob("*.so")} == names
    monkeypatch.setattr(sys, "executable", str(matrix.newest_python()))  # which built it
    report = copy.json("audit", "--rebuild")
    assert (report["ok"], report["rebuilt"], report["skipped"]) == (True, 2, [BOTH[0]])
    for name in names:
        damage(next(copy.store.rglob(f"{name}.so")))
    assert copy.run("audit").stdout.count("is damaged") == 4


def test_cover_checks_recorded_calls_against_the_release(fleet):
    code = """
        import sys, aot, numpy
        x = numpy.ones(4, "float32")
        aot.open(store=sys.argv[1])["scale"](x, x, 2.0)
        aot.metrics.flush()
    """
    python(code, fleet.store, AOT_METRICS_URL=fleet.redis.url)
    report = fleet.json("cover", AOT_METRICS_URL=fleet.redis.url)
    assert (report["ok"], report["calls"], report["release"]) == (True, 1, fleet.report.release)


def test_the_dashboard_shows_one_platform_at_a_time(fleet):
    client = create_app(Backends(open_store(fleet.store), None, None), None).test_client()
    for query, dsl in (("", "4.6.2"), ("?platform=x86_64-cu13", "4.9.0")):
        page = client.get(f"/releases/latest{query}").text
        assert f"with DSL {dsl}" in page
        assert "platform=x86_64-cu12" in page
        assert client.get(f"/api/releases/latest{query}").json["totals"]["variants"] == 2
    assert client.get("/releases/latest?platform=other").status_code == 404

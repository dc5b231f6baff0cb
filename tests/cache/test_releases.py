"""Record a program, build the record, serve it with no compile, and build what came late."""

import json
import shutil
from dataclasses import replace

import pytest
from cache.machines import Site
from dashboards import Board
from fleets import Fleet
from projects import Project, damage

import aot.build
from aot.cli.main import main
from aot.errors import BuildError
from aot.formats.record import Note, Record, pack_unit, unpack_unit
from aot.metrics.connection import connect
from aot.metrics.reading import MetricsReader
from aot.metrics.report import ProcessReport, RedisLimits, Request, write
from aot.store import open_store, record_files, tags

LIBRARY = """
    SCALE = 1

    class Fill:
        def __init__(self, value):
            self.value = value

        @cute.jit
        def __call__(self, y: cute.Tensor):
            y[0] = cutlass.Float32(self.value * SCALE)

    @cute.jit
    def copy(x: cute.Tensor, y: cute.Tensor):
        y[0] = x[0]

    @cute.kernel
    def clear(y: cute.Tensor):
        y[0] = 0.0

    @cute.jit
    def on_gpu(y: cute.Tensor):
        clear(y).launch(grid=(1, 1, 1), block=(1, 1, 1))
"""
# It compiles with and without TVM-FFI, by a plain call, for a GPU, and in a child process.
EVERY_WAY = """
    from pathlib import Path
    from cutlass._mlir import ir
    from cutlass._mlir._mlir_libs._cutlass_ir import _aot_support
    from lib.fill import Fill, copy, on_gpu

    def fake(size, space=cutlass.AddressSpace.generic):
        return cute.runtime.make_fake_compact_tensor(cutlass.Float32, (size,), memspace=space)

    if not os.fork():
        print(launch(Fill(3)), flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
    y, size = np.zeros(4, np.float32), cute.sym_int()
    Fill(5)(from_dlpack(y))
    print(launch(Fill(1)), launch(Fill(2), ffi=False), y[0])
    try:
        cute.compile(copy, fake(size), fake(size), options="--enable-tvm-ffi")(y, y[:2])
    except ValueError:
        print("sizes differ")
    tensor = fake(4, cutlass.AddressSpace.gmem)
    with ir.Context():
        module = ir.Module.parse("llvm.func @unused() { llvm.return }")
        Path("library.bc").write_bytes(_aot_support.export_module_to_bytes(module, format="bc"))
    compiled = cute.compile(on_gpu, tensor, options="--enable-tvm-ffi --link-libraries library.bc")
    compiled.export_to_c("gpu.o", function_name="f")
"""
PRINTED = "3.0\n1.0 2.0 5.0\nsizes differ"
FILL = """
    import lib.fill
    lib.fill.SCALE = int(os.environ.get("SCALE", 1))
    print(*(launch(lib.fill.Fill(int(value))) for value in sys.argv[1:]))
"""
STRICT = "--release", "prod", "--on-miss", "error"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A site whose store has the release `prod`, of a record and a manifest, and no cache."""
    site = Site(tmp_path_factory.mktemp("built"))
    site.install("fill", LIBRARY)
    site.record, site.project = site.root / "all.record", Project(site.root / "project")
    options = "--record", site.record
    assert site.run(EVERY_WAY, options=options, store=site.root / "c", disk="a").printed == PRINTED
    site.project.edit("shift.yaml", ", float64]", "]")
    site.result = aot.build.build([site.record, site.project.folder], store=site.store, tag="prod")
    return site


@pytest.fixture
def store(built, tmp_path):
    return shutil.copytree(built.store, tmp_path / "store")


@pytest.fixture
def command(store, capsys):
    def run(*words, status=0):
        capsys.readouterr()
        assert main([*map(str, words), "--store", str(store)]) == status
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in words else printed

    return run


def test_a_warm_cache_gives_the_same_record(built, tmp_path):
    options = "--record", tmp_path / "again"
    again = built.run(EVERY_WAY, options=options, store=built.root / "c", disk="a")
    assert again.counts == (6, 0)
    assert (tmp_path / "again").read_bytes() == built.record.read_bytes()
    assert str(built.root) not in built.record.read_text()


def test_an_exported_release_serves_with_no_compile(built, command, tmp_path):
    command("export", "prod", tmp_path / "copy")
    served = built.run(EVERY_WAY, options=STRICT, store=tmp_path / "copy")
    assert (served.printed, served.counts) == (PRINTED, (6, 0))
    assert not any("cannot" in line for line in served.warnings)
    assert built.project.open("prod", store=tmp_path / "copy")["shift"]


def test_a_served_plain_call_leaves_the_dsls_own_cache_usable(built):
    program = (
        "from lib.fill import Fill\ny = np.zeros(4, 'f')\nFill(5)(from_dlpack(y))\nprint(y[0])"
    )
    for _ in range(2):
        assert built.run(program, options=STRICT, disk="plain").printed == "5.0"


def test_show_lists_a_record_and_a_release(built, command):
    in_record, in_release = (command("show", ref, "--json") for ref in (built.record, "prod"))
    for found in (in_record, in_release):
        listed = [(one["kernel"], one["arch"], one["compiler"]) for one in found["recorded"]]
        assert sorted(listed) == [
            *[("lib.fill.Fill", "host", "cute")] * 4,
            ("lib.fill.copy", "host", "cute"),
            ("lib.fill.on_gpu", "sm_90a", "cute"),
        ]
    assert "lib.fill.on_gpu sm_90a" in command("show", built.record)
    assert "shift(x, y)" in command("show", "prod") and "6 recorded" in command("show", "prod")


def test_a_second_build_is_cached(built, store):
    again = aot.build.build([built.project.folder, built.record], store=store)
    assert (built.result.compiled, again.cached, again.release) == (7, 7, built.result.release)


def test_a_changed_global_is_refused_with_its_name_even_if_the_cache_has_the_code(built, store):
    warned = built.run(FILL, 1, options=(*STRICT[:3], "warn"), store=store, disk="b", SCALE=9)
    assert (warned.printed, warned.counts) == ("9.0", (0, 1))
    refused = built.run(FILL, 1, options=STRICT, store=store, disk="b", succeeds=False, SCALE=9)
    assert refused.printed == "" and "MissError: lib.fill.Fill is not in" in refused.errors
    assert refused.reasons() == warned.reasons() == ["global lib.fill.SCALE is 9, and was 1"]


def test_a_compile_that_no_release_can_hold_is_listed_and_refused(built, store, tmp_path):
    program = """
        from cutlass.base_dsl.compiler import RemarkFilter
        from lib.fill import Fill
        cute.compile[RemarkFilter("none")](Fill(1), from_dlpack(np.zeros(4, np.float32)))
    """
    options = *STRICT, "--record", tmp_path / "a"
    assert "cannot be cached" in built.run(program, options=options, succeeds=False).errors
    built.run(program, options=options[4:])
    lacking = [Note("lib.fill.Fill", "the option RemarkFilter needs the compiler to run")]
    assert record_files.read(tmp_path / "a").skipped == lacking
    with pytest.raises(BuildError, match="the record is incomplete"):
        aot.build.build([built.record, tmp_path / "a"], store=store, tag="lacking")
    assert "lacking" not in tags.names(open_store(store))
    result = aot.build.build([built.record, tmp_path / "a"], store=store, allow_incomplete=True)
    assert "lib.fill.Fill was not recorded" in result.warnings[0]


def test_a_releases_code_is_what_the_program_itself_compiles(built):
    verified = built.run(EVERY_WAY, options=(*STRICT, "--verify", 1))
    assert (verified.counts, verified.report["mismatches"]) == ((6, 0), 0)
    assert verified.report["seconds_spent"] > 0


def test_wrong_code_in_a_release_is_found_and_fails_the_gate(built, store, tmp_path):
    compiles = record_files.read(built.record).compiles
    fills = {one.inputs.get("attribute value"): one for one in compiles}
    record_files.add(
        tmp_path / "a", Record([replace(fills["1"], unit=fills["3"].unit)], [], ["cute"])
    )
    aot.build.build(tmp_path / "a", store=store, tag="wrong")
    options = "--release", "wrong", *STRICT[2:], "--verify", 1
    checked = built.run(FILL, 1, options=options, store=store, succeeds=False)
    assert (checked.printed, checked.report["mismatches"]) == ("1.0", 1)


def test_damaged_code_is_never_loaded(built, store, command):
    files = (store / "releases" / built.result.release / "recorded").iterdir()
    for pack in [path for path in files if path.read_bytes().startswith(b'{"cubin"')]:
        damage(pack)
    assert len(command("audit", "prod", "--json", status=1)["problems"]) == 2
    command("tag", "next", "prod", status=1)
    command("fetch", "prod", "--cache-dir", store / "disk", status=1)
    assert "is damaged" in built.run(FILL, 1, options=STRICT, store=store, succeeds=False).errors
    compiled = built.run(FILL, 1, options=STRICT[:2], store=store)
    assert (compiled.printed, compiled.counts) == ("1.0", (0, 1))
    assert "is damaged" in compiled.reasons()[0]


def test_a_fetched_release_serves_when_the_store_is_gone(built, store, command):
    done = command("fetch", "prod", "--cache-dir", built.root / "disk-fetched", "--json")
    assert done["downloads"] == 4  # a library, the catalog, and a pack for each architecture
    shutil.rmtree(store)
    options = "--release", done["release"], *STRICT[2:]
    served = built.run(FILL, 1, options=options, store=store, disk="fetched")
    assert (served.printed, served.counts) == ("1.0", (1, 0))


def test_a_release_whose_store_is_away_is_no_late_compile_and_serves_on_its_return(
    built, store, url, connection
):
    program = f"""
        import time, aot.jit, aot.metrics
        from lib.fill import Fill
        print(launch(Fill(1)))
        os.rename({str(store)!r} + ".away", {str(store)!r})
        while not aot.cache.process._cache._lookup.release.digest:
            time.sleep(0.05)
        print(launch(Fill(3)))
    """
    store.rename(f"{store}.away")
    options = *STRICT[:2], "--read-only"
    done = built.run(program, options=options, store=store, AOT_METRICS_URL=url)
    assert (done.printed, done.counts, done.report["unanswered"]) == ("1.0\n3.0", (1, 1), 1)
    (warning,) = done.warnings
    assert "there is no store at" in warning and "there is no store at" in done.reasons()[0]
    reader = MetricsReader(connection)
    assert reader.compiles("late", 3600) == []
    assert [one.releases for one in reader.compiles("served", 3600)] == [[built.result.release]]


def test_the_dashboard_and_the_loader_open_a_release_of_only_a_record(built, store):
    release = aot.build.build(built.record, store=store).release
    assert list(built.project.open(release, store=store)) == []
    board = Board(store.parent, {"AOT_STORE": str(store)})
    try:
        board.start()
        assert release[:12] in board.loaded().text(f"/releases/{release}")
    finally:
        board.stop()


def test_audit_rebuilds_the_same_bytes(command):
    found = command("audit", "prod", "--rebuild", "--json")
    assert (found["problems"], found["rebuilt"]) == ([], 3)


def test_late_compiles_gate_a_deploy_until_they_are_built(built, store, command, url, monkeypatch):
    monkeypatch.setenv("AOT_METRICS_URL", url)
    late = store.parent / "late.record"
    built.run(FILL, 1, 8, options=STRICT, store=store, succeeds=False)
    (miss,) = command("misses", "--json")["late_compiles"]
    assert (miss["kernel"], miss["count"]) == ("lib.fill.Fill", 1)
    assert miss["reason"].startswith("attribute value is 8, and was")
    (opened,) = MetricsReader(connect(url)).deployments()
    assert (opened.release, opened.ref) == (built.result.release, "prod")
    assert "not served: lib.fill.Fill" in command("cover", "prod", status=1)
    assert "1 late compile added" in command("misses", "--record", late)

    # The late compile alone would lose the kernel that production was served.
    command("build", late, "--tag", "next")
    (gap,) = command("cover", "next", "--json", status=1)["gaps"]
    assert gap["served_before"]
    assert command("build", built.record, late, "--tag", "next", "--json")["compiled"] == 0
    command("cover", "next")
    (added,) = command("diff", "prod", "next", "--json")["recorded"]
    assert (added["change"], added["why"]) == ("added", [miss["reason"]])
    assert "removed lib.fill.Fill host" in command("diff", "next", "prod")

    command("tag", "prod", "next", "--drop")
    command("gc", "--apply", "--releases", "--cache-days", 0)
    assert not list(open_store(store).scan("cache/"))
    served = built.run(FILL, 1, 8, options=STRICT, store=store)
    assert (served.printed, served.counts) == ("1.0 8.0", (2, 0))
    command("rollback", "prod")
    assert tags.resolve(open_store(store), "prod") == built.result.release


def test_late_compiles_that_redis_dropped_fail_the_gate(built, command, url, monkeypatch):
    monkeypatch.setenv("AOT_METRICS_URL", url)
    for key in ("0" * 64, record_files.read(built.record).compiles[0].key):
        late = ProcessReport(key, 1, requests=[Request(key, "lib.fill.Fill", "", "a reason")])
        write(connect(url), late, limits=RedisLimits(late_compiles=1))
    found = command("cover", "prod", "--json", status=1)
    assert found["gaps"] == [] and "no room for some late compiles" in found["doubts"][0]


def test_a_worker_builds_the_same_release_or_says_why_not(built, tmp_path):
    record, fleet = record_files.read(built.record), Fleet(tmp_path, None)
    first, second = record.compiles[:2]
    other = [first.toolchains[0] | {"dsl": "#0"}]
    broken = pack_unit(unpack_unit(second.unit) | {"ir": b"nonsense"})
    bad = Record([replace(first, toolchains=other), replace(second, unit=broken)])
    record_files.add(tmp_path / "bad.record", bad)
    try:
        options = {"store": fleet.start(1).store, "broker": fleet.redis.url}
        result = aot.build.build([built.record, built.project.folder], **options)
        with pytest.raises(BuildError) as failure:
            aot.build.build(tmp_path / "bad.record", **options)
    finally:
        fleet.close()
    assert result.release == built.result.release
    assert [one.worker for one in result.compiles] == ["w0"] * 7
    assert "recorded with another compiler: the toolchain's DSL" in str(failure.value)
    assert failure.value.result.failed == 2

"""Records, and the formats of releases that hold them, without the compiler."""

import json
import resource
import shutil
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import pytest
from cache.test_format import CODE
from projects import ROOT

import aot
from aot.builder.recorded import pack_recorded
from aot.cache import launcher
from aot.cli.main import main
from aot.errors import CompatibilityError, IntegrityError, UsageError
from aot.formats import artifact
from aot.formats.catalog import Catalog
from aot.formats.record import LOST, Note, Record, RecordedCompile, merge, pack_unit
from aot.store import record_files
from aot.store.disk_cache import DiskCache
from aot.store.fetch import Fetcher

STORED = ROOT / "tests/formats/record-1"
UNIT = {
    "ir": b"<ir>",
    "compile.json": b'{"pipeline":"<pipeline>","signature":null,"symbol":"cutlass_fill"}',
}
SAMPLE = [Note("lib.Dump", "why")], ["cute"]


def recorded(number, arch="sm_90a", **toolchain):
    inputs = {"attribute value": str(number), "ir": f"#{number:064}"}
    place = "cute", "lib.Fill", arch, "x86_64-cu13"
    return RecordedCompile(f"{number:064x}", *place, pack_unit(UNIT), [toolchain], inputs)


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_of_a_record_is_read_as_it_was(version):
    path = ROOT / f"tests/formats/record-{version}/fill.record"
    assert record_files.read(path) == Record([recorded(1)], *SAMPLE)
    assert (record_files.read(path).encode() == path.read_bytes()) == (version == 2)


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_of_a_catalog_gives_its_code(version, tmp_path):
    store = ROOT / f"tests/formats/record-{version}/store"
    fetcher = Fetcher(str(store), DiskCache(tmp_path), offline=False)
    (catalog,) = fetcher.catalogs(release := fetcher.resolve("latest"), "x86_64")
    (entry,) = catalog.entries
    assert (entry.key, entry.compiler, catalog.compilers) == (recorded(1).key, "cute", ["cute"])
    assert entry.inputs == recorded(1).inputs
    assert artifact.split(entry.cut(fetcher.recorded(release, entry.pack))) == CODE.files
    with pytest.raises(aot.NotFoundError, match="only for x86_64-cu13"):
        fetcher.catalogs(release, "aarch64")


def test_records_merge_in_any_order_and_by_concatenation():
    one, other = Record([recorded(1), recorded(2)]), Record([recorded(2, dsl="#e"), recorded(3)])
    merged = merge([one, other])
    assert merged.encode() == merge([other, one, other]).encode()
    assert [len(item.toolchains) for item in merged.compiles] == [1, 2, 1]
    assert Record.decode(other.encode() + one.encode(), "it") == merged


def test_a_record_survives_an_editor():
    record = Record([recorded(1)])
    text = json.dumps(json.loads(record.encode()), indent=2).replace("\n", "\r\n")
    assert Record.decode(text.encode("utf-8-sig"), "it") == record


def test_processes_add_to_one_file_and_lose_nothing(tmp_path):
    path, records = str(tmp_path / "a.record"), [Record([recorded(n)]) for n in range(40)]
    with ProcessPoolExecutor(4) as pool:
        list(pool.map(record_files.append, [path] * 40, records))
    assert record_files.read(path) == merge(records)


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        (b"sm_90a", b"sm_80", IntegrityError),
        (b"]}\n", b"", IntegrityError),
        (b'"aot-record":2', b'"aot-record":3', CompatibilityError),
    ],
)
def test_a_damaged_or_newer_record_is_refused(old, new, error):
    with pytest.raises(error, match=r"a\.record"):
        Record.decode(Record([recorded(1)]).encode().replace(old, new), "a.record")


def test_another_file_is_never_overwritten(tmp_path):
    (tmp_path / "serve.py").write_text("print()")
    with pytest.raises(UsageError, match="is not a record"):
        record_files.add(str(tmp_path / "serve.py"), Record())
    assert (tmp_path / "serve.py").read_text() == "print()"


def test_each_architecture_has_its_own_packs():
    record = Record([recorded(1), recorded(2), recorded(3, "sm_80")])
    build = pack_recorded(record, [b"a", b"b", b"c"])
    catalog = Catalog.decode(build.blobs[build.catalog], "")
    assert [build.blobs[pack] for pack in catalog.packs] == [b"c", b"ab"]


def test_a_write_that_is_cut_short_marks_the_record_and_spares_the_rest(tmp_path):
    path = tmp_path / "a.record"
    record_files.append(path, Record([recorded(1)]))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 100, limits[1]))
    try:
        with pytest.raises(UsageError, match="File too large"):
            record_files.append(path, Record([recorded(2)]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    record_files.append(path, Record([recorded(3)]))
    whole = Record([recorded(1), recorded(3)], [LOST])
    assert record_files.read(path) == record_files.add(path, Record()) == whole
    assert record_files.read(path) == whole


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("build absent.record", "cannot read the record absent.record"),
        ("build empty.record", "the record has no compile"),
        ("build lacking.record", "lib.Dump: why.\nRemove the record"),
        ("build other.record", "recorded for s390x-cu13, and this build is for"),
        ("build other.record --verify", "apply to manifests"),
        ("run --record absent/a.record -- false", "cannot write the record"),
        ("run --release prod -- false", "has no tag 'prod'"),
    ],
)
def test_bad_input_is_named(command, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AOT_STORE", str(shutil.copytree(STORED / "store", tmp_path / "store")))
    record_files.add("empty.record", Record())
    record_files.add("lacking.record", Record([recorded(1)], *SAMPLE))
    record_files.add("other.record", Record([replace(recorded(1), platform="s390x-cu13")]))
    monkeypatch.setattr(launcher, "supervise", lambda *_: pytest.fail("the program was started"))
    assert main(command.split()) != 0
    assert message in capsys.readouterr().err

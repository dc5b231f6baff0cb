"""Records, and the formats of releases that hold them, without the compiler."""

import json
import shutil
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import pytest
from projects import ROOT

from aot.builder.recorded import pack_recorded
from aot.cli.main import main
from aot.errors import CompatibilityError, IntegrityError, UsageError
from aot.jit.release import ServedRelease
from aot.jit.settings import Settings
from aot.model.catalog import Catalog
from aot.model.lowered import Lowered
from aot.model.record import Record, RecordedCompile, TracedModule, compress, merge
from aot.store import record_files

STORED = ROOT / "tests/formats/record-1"
CODE = Lowered("cutlass_fill", "", b"<object>", b"<module>", b"<cubin>")


def recorded(number, arch="sm_90a", **trace):
    module = TracedModule(compress(b"<ir>"), "cutlass_fill", "<pipeline>", [], None)
    ir, key = f"{number:064}", f"{number:064x}"
    trace = {"key": "d", "inputs": [], "ir": ir, "state": {}, "symbols": {}, "written": []} | trace
    inputs = [["attribute value", str(number)], ["the traced IR", f"#{ir}"]]
    traces = [{"seconds": 0.0, "refuted": False} | trace]
    return RecordedCompile(key, "lib.Fill", arch, "x86_64-cu13", module, [{}], inputs, traces)


def test_version_1_of_a_record_is_read_and_written_as_it_was():
    assert record_files.read(STORED / "fill.record") == Record([recorded(1)], [["lib.Dump", "why"]])
    data = (STORED / "fill.record").read_bytes()
    assert Record.decode(data, "it").encode() == data


def test_version_1_of_a_catalog_is_served(tmp_path):
    settings = Settings(str(STORED / "store"), str(tmp_path), release="latest")
    release = ServedRelease(settings, "x86_64-cu13")
    assert release.code(recorded(1).key) == CODE
    assert [trace.ir for one in release.traces("d") for trace in one.traces] == [f"{1:064}"]
    other = ServedRelease(settings, "x86_64-cu12")
    assert other.code(recorded(1).key) is None
    assert other.failure(recorded(1).key) == ""  # So the compile is late, and can be built.
    assert "only for x86_64-cu13" in other.why_absent(recorded(1).key, "lib.Fill", {})


def test_records_merge_in_any_order_and_by_concatenation():
    one, other = Record([recorded(1), recorded(2)]), Record([recorded(2, key="e"), recorded(3)])
    merged = merge([one, other])
    assert merged.encode() == merge([other, one, other]).encode()
    assert [len(item.traces) for item in merged.compiles] == [1, 2, 1]
    assert Record.decode(other.encode() + one.encode(), "it") == merged


def test_a_record_survives_an_editor():
    record = Record([recorded(1)])
    text = json.dumps(json.loads(record.encode()), indent=2).replace("\n", "\r\n")
    assert Record.decode(text.encode("utf-8-sig"), "it") == record


def test_processes_add_to_one_file_and_lose_nothing(tmp_path):
    path, records = str(tmp_path / "a.record"), [Record([recorded(n)]) for n in range(40)]
    with ProcessPoolExecutor(4) as pool:
        list(pool.map(record_files.add, [path] * 40, records))
    assert record_files.read(path) == merge(records)


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        (b"sm_90a", b"sm_80", IntegrityError),
        (b"]}\n", b"", IntegrityError),
        (b'"aot-record":1', b'"aot-record":2', CompatibilityError),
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


def test_two_traces_that_read_the_same_and_differ_give_no_direct_entry():
    build = pack_recorded(
        Record([recorded(1), recorded(2), recorded(3, "sm_80", key="e")]), [b"a", b"b", b"c"]
    )
    catalog = Catalog.decode(build.blobs[build.catalog], "")
    refuted = {key: [one["refuted"] for one in traces] for key, traces in catalog.traces.items()}
    assert refuted == {"d": [True], "e": [False]}
    assert [build.blobs[pack] for pack in catalog.packs] == [b"c", b"ab"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("build absent.record", "cannot read the record absent.record"),
        ("build empty.record", "the record has no compile"),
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
    record_files.add("other.record", Record([replace(recorded(1), platform="s390x-cu13")]))
    monkeypatch.setattr("os.execvpe", lambda *args: pytest.fail("the program was started"))
    assert main(command.split()) != 0
    assert message in capsys.readouterr().err

"""`aot cover`: whether a release serves the calls that were recorded."""

import time

from stand_ins import FakeTensor
from stub_releases import FLAT, apply, both, release, served, tensor

import aot
from aot.loader import cuda
from aot.metrics.calls import Pattern
from aot.metrics.reading import MetricsReader
from aot.metrics.report import Activity, ProcessReport, RedisLimits, write
from aot.model.matching import TensorInfo


def test_each_chip_that_was_seen_is_judged_with_no_gpu(project, command, monkeypatch):
    manifest = both("dtype: $dtype, shape: [n]", "matrix: {dtype: [f16, f32]}\n")
    manifest = manifest.replace("host", "[sm_80, sm_90a]") + "exclude: {arch: sm_80, dtype: f32}"
    release(project, manifest)
    monkeypatch.setattr(cuda, "chip_of", lambda device: 100)
    on_gpu = FakeTensor("float16", (4,), (1,), device=(2, 0))
    assert not served(project, on_gpu, on_gpu)
    call = (TensorInfo("float32", (4,), (1,), 256),) * 2
    misses = [Pattern(project.open().digest, "shift", chip, {}) for chip in (86, 90)]
    activity = [Activity(pattern, 1, [call]) for pattern in misses]
    write(
        MetricsReader(aot.metrics.connection.connect()).connection,
        ProcessReport("p", 1, activity=activity),
    )

    status, found = command("cover")
    assert (status, found["chips"]) == (1, ["sm_86", "sm_90", "sm_100"])
    assert {gap["chip"] for gap in found["gaps"]} == {"sm_86", "sm_100"}
    assert found["lines"]["shift"] == "arch: [sm_80, sm_90a, sm_100a]\nexclude: []"
    apply(project.folder / "shift.yaml", *found["patches"])
    release(project)
    assert command("cover")[0] == 0


def test_a_hit_is_judged_by_its_own_sizes_until_there_are_too_many(project, command):
    release(project, both(FLAT))
    shift = project.open()["shift"]
    for size in (8, 16, 24):
        shift(tensor(size), tensor(size))
    release(project, both(FLAT, "require: n % 16 == 0"))
    status, text = command("cover", text=True)
    assert status == 1 and "launched 3 times" in text and "requires n % 16 == 0" in text
    release(project, both(FLAT, "require: n % 8 == 0"))
    assert command("cover")[0] == 0

    for size in [*range(8, 2000, 8), 7]:
        shift(tensor(size), tensor(size))
    status, found = command("cover")
    assert status == 1 and "not all of these calls" in found["gaps"][0]["differences"][0]
    release(project, both(f"{FLAT}, layout: strided, align: 4"))
    assert command("cover")[0] == 0


def test_a_library_with_no_recorder_is_counted_and_judged_by_all_it_accepts(
    project, command, monkeypatch
):
    monkeypatch.setattr("aot.loader.native.Native.recorder_version", lambda self: 0)
    release(project, both(FLAT))
    assert served(project, tensor(8), tensor(8))
    assert command("misses")[1]["totals"]["launches"] == 1
    assert command("cover")[0] == 0
    release(project, both(FLAT, "require: n % 8 == 0"))
    assert command("cover")[0] == 1


def test_a_callers_mistake_is_listed_but_a_changed_interface_fails(project, command):
    release(project, both("dtype: $dtype, shape: [n]", "matrix: {dtype: [f32, f16]}"))
    x, elsewhere = tensor(4), FakeTensor("float32", (4,), (1,), device=(2, 0))
    assert served(project, x, x)
    others = tensor(5), tensor(4, strides=(2,)), elsewhere, 1.0
    assert not any(served(project, *call) for call in [[x], *([x, other] for other in others)])
    assert not served(project, x, x, colour="red")
    status, found = command("cover")
    assert (status, len(found["mistakes"]), found["lines"]) == (0, 6, {})
    assert command("cover", "--strict")[0] == 1
    assert {(miss["mistake"], miss["lines"]) for miss in command("misses")[1]["misses"]} == {
        (True, "")
    }

    release(project, both(FLAT, "  step: int32"))
    status, found = command("cover")
    assert status == 1 and [gap["served_before"] for gap in found["gaps"]] == [True]


def test_a_miss_that_needs_more_than_new_lines_still_fails_the_gate(project, command):
    release(project, both("dtype: $dtype, shape: [n]", "matrix: {dtype: [f32, f16]}"))
    assert not served(project, tensor(4), tensor(4, dtype="float16"))
    assert not served(project, tensor(4, 4), tensor(4, 4))
    status, found = command("cover")
    assert (status, found["lines"]) == (1, {})
    first, second = sorted(gap["advice"] for gap in found["gaps"])
    assert "stop x.dtype and y.dtype from sharing $dtype" in first and "x.shape" in second


def test_a_gate_does_not_pass_on_what_it_could_not_see(project, command, connection, monkeypatch):
    release(project, both(FLAT))
    status, found = command("cover")
    assert (status, found["ok"]) == (1, False) and "nothing to judge" in found["error"]
    assert served(project, tensor(4), tensor(4))
    assert command("cover")[0] == 0
    assert command("cover", "--kernel", "shift", "--kernel", "shfit")[0] == 1
    assert command("cover", "--since", "lately")[0] == 2

    (seen,) = MetricsReader(connection).patterns("hits")
    other = Activity(Pattern(**{**vars(seen.pattern), "kernel": "other\x1b[2J"}), 1)
    write(connection, ProcessReport("p", 1, activity=[other]), at=time.time() - 7200)
    status, text = command("cover", text=True)
    assert status == 1 and "has no kernel" in text and "\x1b" not in text
    assert command("cover", "--since", "1h")[0] == command("cover", "--kernel", "shift")[0] == 0

    write(
        connection,
        ProcessReport("p", 2, activity=[Activity(seen.pattern, 1)]),
        limits=RedisLimits(hits=1),
    )
    status, found = command("cover")
    assert (status, found["gaps"]) == (1, []) and "no room" in found["doubts"][0]
    assert command("cover", "--since", "1h")[0] == 0

    connection.redis.zadd(f"{connection.prefix}hits", {"spoiled": time.time() - 600})
    assert "malformed" in command("cover", "--since", "1h")[1]["doubts"][0]
    monkeypatch.setenv("AOT_METRICS_URL", f"unix://{project.root}/absent")
    assert command("cover")[0] == command("misses")[0] == 1

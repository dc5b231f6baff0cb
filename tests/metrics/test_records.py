"""Writing reports to a real Redis, and reading them back."""

import json
import shutil
import time
from dataclasses import replace

import pytest
from projects import ROOT, python, run

from aot import UsageError
from aot.metrics.calls import Pattern
from aot.metrics.connection import MetricsError, connect
from aot.metrics.counters import CompileCounts
from aot.metrics.reading import MetricsReader
from aot.metrics.report import (
    Activity,
    Counts,
    Deployment,
    Latency,
    ProcessReport,
    RedisLimits,
    write,
)
from aot.misses.ranking import rank
from aot.model.matching import TensorInfo
from aot.model.spec import Signature, Tensor

RELEASE = "a" * 64
SIGNATURE = Signature((Tensor("x", "float32", ("n",), (0,), 16, True),))
HIT = Pattern(RELEASE, "fill", 90, {}, "sm_90a", {"dtype": "float32"}, SIGNATURE)
MISS = Pattern(RELEASE, "fill", 80, {}, fields=["arch"])
PROD = Deployment(RELEASE, "s3://kernels", "prod", (90,))


def call(size):
    return (TensorInfo("float32", (size,), (1,), 256),)


def report(process="one", sequence=1):
    return ProcessReport(
        process,
        sequence,
        {"fill": Counts(10, 2, 1, 1)},
        Latency().plus(0.02),
        [Activity(HIT, 10, [call(4)]), Activity(MISS, 2, [call(8)])],
        [PROD],
    )


def test_reports_add_up_and_a_repeated_one_counts_once(connection):
    for process, sequence in [("one", 1), ("one", 1), ("one", 2), ("two", 1), ("one", 1)]:
        write(connection, report(process, sequence))
    reader = MetricsReader(connection)
    assert reader.totals().counts == reader.kernels()["fill"] == Counts(30, 6, 3, 3)
    assert reader.totals().latency == Latency().plus(0.02, 0.02, 0.02)
    assert [(one.deployment, one.processes) for one in reader.running()] == [(PROD, 2)]
    assert [(one.arch, one.launches) for one in reader.launched(RELEASE)] == [("sm_90a", 30)]
    assert [(miss.chip, miss.count) for miss in rank(reader, None).misses] == [("sm_80", 6)]
    assert reader.calls(reader.patterns("hits")) == [([call(4)], True)]
    assert reader.malformed == reader.totals().dropped == 0


def test_a_count_beyond_the_precision_of_a_double_stays_exact(connection):
    write(connection, ProcessReport("one", 1, {"fill": Counts(2**60 + 1)}))
    assert MetricsReader(connection).totals().counts.launches == 2**60 + 1


def test_a_window_holds_only_its_own_reports(connection):
    for sequence, hours in enumerate((100, 5, 0), 1):
        write(connection, report(sequence=sequence), at=time.time() - hours * 3600)
    for hours, steps, launches in [(1, 60, 10), (24, 96, 20), (168, 84, 30)]:
        series = MetricsReader(connection).series(hours * 3600)
        assert (len(series), sum(step.sums.counts.launches for step in series)) == (steps, launches)


def test_a_process_stops_running_when_it_says_so_or_falls_silent(connection):
    write(connection, report("silent"), at=time.time() - 60)
    write(connection, report("leaving"))
    assert MetricsReader(connection).running()[0].processes == 1
    write(connection, ProcessReport("leaving", 2, stopped=[PROD]))
    assert MetricsReader(connection).running() == []


def test_projects_that_share_a_redis_see_nothing_of_each_other(connection, url):
    write(connection, report())
    assert MetricsReader(connect(f"{url}-other")).totals().counts == Counts()


def test_every_key_expires_and_bounds_lose_no_count(connection):
    limits = RedisLimits(kernels=2, hits=2, calls=3, deployments=2, processes=2)
    for n in range(6):
        activity = [Activity(replace(HIT, kernel=f"k{n}"), 5, [call(size) for size in range(5)])]
        running = [replace(PROD, ref=f"tag{n}")]
        one = ProcessReport(f"p{n}", 1, {f"k{n}": Counts(5)}, activity=activity, running=running)
        write(connection, one, limits=limits)
    reader, redis = MetricsReader(connection), connection.redis
    assert (reader.totals().counts.launches, reader.totals().dropped) == (30, 8)
    assert len(reader.kernels()) == len(reader.running()) == 2
    kept = reader.patterns("hits")
    assert [seen.pattern.kernel for seen in kept] == ["k5", "k4"]
    assert [(len(calls), whole) for calls, whole in reader.calls(kept)] == [(3, False)] * 2
    assert 0 < reader.evicted("hits") <= kept[-1].last_seen
    assert redis.hlen(f"{connection.prefix}sequences") == 2
    assert len(redis.keys(f"{connection.prefix}calls:*")) == 2
    assert all(redis.ttl(key) > 0 for key in redis.keys(f"{connection.prefix}*"))


def test_each_kernels_costs_add_up_by_window_and_are_bounded(connection):
    once = CompileCounts(1, 2, 3, milliseconds_saved=40, milliseconds_spent=500)

    def send(sequence, names, hours=0):
        costs = {("triton" if name == "c" else "cute", name): once for name in names}
        one = ProcessReport("one", sequence, costs=costs)
        write(connection, one, at=time.time() - hours * 3600, limits=RedisLimits(drop_in_kernels=2))

    send(1, ["a:b"], hours=5)
    for sequence in (2, 2):
        send(sequence, ["a:b", "c"])
    reader, twice = MetricsReader(connection), CompileCounts.total([once, once])
    assert reader.recent_costs(3600) == {("cute", "a:b"): once, ("triton", "c"): once}
    whole = {("cute", "a:b"): twice, ("triton", "c"): once}
    assert reader.recent_costs(86400) == reader.costs() == whole

    send(3, ["d"])
    totals = reader.totals()
    assert (totals.drop_in.milliseconds_spent, totals.drop_in.compiles, totals.dropped) == (
        2000,
        12,
        1,
    )
    assert totals.by_compiler == {"cute": CompileCounts.total([once] * 3), "triton": once}
    assert len(reader.costs()) == 2 and ("cute", "d") in reader.costs()
    assert all(
        connection.redis.ttl(key) > 0 for key in connection.redis.keys(f"{connection.prefix}*")
    )


OLD_SENDER = """
    import sys
    from aot.metrics import connection, report
    sent = getattr(report, "ProcessReport", None) or report.Report
    drop_in = {"drop_in": report.DropInCounts(5, 0, 2)} if hasattr(report, "DropInCounts") else {}
    running = [report.Deployment("a" * 64, "s3://kernels", "prod", (90,))]
    if drop_in:
        drop_in["drop_in_kernels"] = {"Fill": report.KernelCosts(5, 0, 2, 40, 500)}
    one = sent("old", 1, {"fill": report.Counts(10, 2, 1, 1)}, running=running, **drop_in)
    report.write(connection.connect(sys.argv[1]), one)
    if drop_in:
        from aot.metrics import compiles
        compiles.report(sys.argv[1], "b" * 64, "Fill", "a reason")
"""


@pytest.mark.parametrize(
    ("commit", "has_drop_in"),
    [pytest.param("6901df2", False, marks=pytest.mark.full), ("dcf1fa8", True)],
)
def test_what_an_earlier_sender_wrote_reads_whole(connection, url, tmp_path, commit, has_drop_in):
    done = run(["git", "archive", "--output", tmp_path / "code.tar", commit, "aot"], cwd=ROOT)
    assert done.returncode == 0, f"this test needs a clone with its history: {done.stderr}"
    shutil.unpack_archive(tmp_path / "code.tar", tmp_path)
    python(OLD_SENDER, url, cwd=tmp_path, PYTHONPATH=tmp_path)
    write(connection, report())
    reader = MetricsReader(connection)
    totals = reader.totals()
    assert totals.counts == Counts(20, 4, 2, 2)
    assert [(one.deployment, one.processes) for one in reader.running()] == [(PROD, 2)]
    late = [(one.kernel, one.reason, one.releases) for one in reader.compiles("late", 60)]
    assert late == [("Fill", "a reason", [])] * has_drop_in
    assert (totals.drop_in.compiles, reader.malformed) == (2 * has_drop_in, 0)
    costs = {
        ("cute", "Fill"): CompileCounts(5, 0, 2, milliseconds_saved=40, milliseconds_spent=500)
    }
    assert reader.costs() == reader.recent_costs(3600) == (costs if has_drop_in else {})
    assert totals.by_compiler == ({"cute": totals.drop_in} if has_drop_in else {})


def test_malformed_records_are_skipped_and_counted(connection):
    write(connection, report())
    redis, prefix = connection.redis, connection.prefix
    good = HIT.to_json()
    spoiled = [
        *(b"\xff", "[" * 5000, "null", "{}"),
        *(json.dumps({**good, key: [[]]}) for key in good),
        json.dumps({**good, "envelope": {**good["envelope"], "require": [["**", "n", 2]]}}),
    ]
    for n, record in enumerate(spoiled):
        redis.hset(f"{prefix}pattern:bad{n}", mapping={"pattern": record, "count": 1})
        redis.zadd(f"{prefix}hits", {f"bad{n}": time.time()})
    redis.hset(f"{prefix}totals", "misses", "many")
    redis.zadd(f"{prefix}deployments", {"[]": time.time()})
    redis.sadd(f"{prefix}calls:{HIT.key}", '[["float32", [1, 2], [1], 16]]')
    redis.set(f"{prefix}kernel:fill", "no hash")
    redis.zadd(f"{prefix}compiles:late", {"absent": time.time(), "text": time.time()})
    redis.set(f"{prefix}compile:late:text", "no hash")

    reader = MetricsReader(connection)
    for _ in range(2):
        assert reader.totals().counts == Counts(10, 0, 1, 1)
        assert reader.kernels() == {"fill": Counts()}
        assert len(reader.running()) == len(reader.launched()) == 1
        assert reader.calls(reader.patterns("hits")) == [([call(4)], False)]
        assert reader.compiles("late", 60) == []
        assert reader.malformed == len(spoiled) + 6
    write(connection, report(sequence=2))
    assert MetricsReader(connection).totals().counts == Counts(20, 2, 2, 2)


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1:1",
        "http://:hunter2@127.0.0.1:1",
        "redis://:hunter2/x@127.0.0.1:1",
        "redis://:hunter2#x@127.0.0.1:1",
        "redis://:hunter2@127.0.0.1:1?project=a b",
        "redis://:hunter2@127.0.0.1:1?interval=soon",
        "redis://:hunter2@127.0.0.1:1?colour=red",
    ],
)
def test_a_bad_address_is_refused_without_quoting_its_password(address):
    with pytest.raises(UsageError, match="AOT_METRICS_URL") as refusal:
        connect(address)
    assert "hunter2" not in str(refusal.value)


def test_a_refusal_is_no_empty_answer(redis_server):
    reader = MetricsReader(connect(redis_server.url.replace(redis_server.password, "hunter2")))
    with pytest.raises(MetricsError, match=str(redis_server.port)) as refusal:
        reader.totals()
    assert "hunter2" not in str(refusal.value)

"""Real loader processes, reporting to a real Redis that may be down or hanging."""

import json
import signal
import subprocess
import sys
import textwrap

import pytest
from projects import Project, python, run, wait_for
from services import Redis, free_port

from aot.metrics.connection import connect
from aot.metrics.observer import MAX_PATTERNS
from aot.metrics.reading import MetricsReader
from aot.metrics.report import Counts

OPEN = """
    import json, os, sys, numpy as np, aot, aot.metrics
    kernels = aot.open(store=sys.argv[1], cache_dir=sys.argv[2])
    def launch(times=1, size=4):
        x, y = np.full(size, 12345, np.float32), np.zeros(size, np.float32)
        for _ in range(times):
            kernels["shift"](x, y)
        assert y[0] == 24691
    def miss():
        try:
            kernels["shift"](np.ones(4, np.int8), np.ones(4, np.int8))
        except aot.NoVariantError:
            pass
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("reporting"))
    project.build(jobs=1)
    return project


@pytest.fixture
def serve(built, tmp_path):
    def command(code, *flags):
        source = textwrap.dedent(OPEN) + textwrap.dedent(code)
        return [sys.executable, *flags, "-c", source, str(built.store), str(tmp_path / "cache")]

    def serve(code, url, *flags, **env):
        done = run(command(code, *flags), AOT_METRICS_URL=url, **env)
        assert done.returncode == 0, done.stderr
        return done

    serve.command = command
    return serve


@pytest.fixture
def own_redis(tmp_path):
    server = Redis(tmp_path / "redis")
    server.start()
    yield server
    server.stop()


def totals(url):
    return MetricsReader(connect(url)).totals().counts


def test_short_processes_report_exactly_their_stats_at_exit_and_no_data(serve, url, connection):
    code = "launch(7); launch(2, 9); miss(); print(json.dumps(kernels.stats()))"
    runs = [serve(code, url) for _ in range(2)]
    assert [done.stderr for done in runs] == ["", ""]
    stats = [json.loads(done.stdout) for done in runs]
    reader = MetricsReader(connection)
    sums = {name: sum(one[name] for one in stats) for name in vars(Counts())}
    assert reader.totals().counts == Counts(**sums) == Counts(18, 2, 1, 1)
    assert sum(reader.totals().latency.counts) == 1
    assert [(one.labels, one.launches) for one in reader.launched()] == [({"dtype": "float32"}, 18)]
    ((calls, whole),) = reader.calls(reader.patterns("hits"))
    assert whole and {call[0].shape for call in calls} == {(4,), (9,)}
    assert reader.running() == []
    assert [one.ref for one in reader.deployments()] == ["latest"]


def test_threads_that_launch_while_reports_go_out_lose_no_count_and_no_call(serve, url, connection):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        arrays = [np.zeros(size, np.float32) for size in range(1, 61)]
        shift = kernels["shift"]
        assert aot.metrics.flush(60)  # From here on, reports go out at their interval.
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: [shift(x, x) for x in arrays * 100], range(8)))
        assert aot.metrics.flush(60)
    """
    serve(code, f"{url}&interval=0.01")
    reader = MetricsReader(connection)
    ((calls, whole),) = reader.calls(reader.patterns("hits"))
    assert (reader.totals().counts.launches, len(calls), whole) == (48000, 60, True)


def test_without_the_setting_nothing_of_it_is_imported(built):
    code = """
        import sys, aot
        aot.open(store=sys.argv[1])["shift"]
        print([name for name in sys.modules if name.startswith(("aot.metrics", "redis"))])
    """
    assert python(code, built.store) == "[]"


def test_a_first_launch_imports_nothing_that_only_a_report_needs(serve, url):
    code = """
        launch()
        print(*(name for name in sys.modules if name.startswith(("aot.metrics.", "redis"))))
    """
    # The thread's own imports must not come first on a slow machine.
    late = "import aot.metrics.reporter as r; r._FIRST_REPORT_SECONDS = 600; import sys; "
    command = serve.command(code)
    command[2] = late + command[2]
    done = run(command, AOT_METRICS_URL=url)
    loaded = {name.rpartition(".")[2] for name in done.stdout.split()}
    assert (loaded, done.stderr) == ({"observer", "sampler", "reporter"}, "")
    assert totals(url).launches == 1


def test_a_freed_release_reports_its_launches_and_leaves_no_recorder(serve, url):
    code = """
        import gc
        for size in range(1, 21):
            kernels = aot.open(store=sys.argv[1], cache_dir=sys.argv[2])
            launch(3, size)
        gc.collect()
        assert aot.metrics.flush(60)
        print(len(kernels._observer.samplers))
        launch()
    """
    assert serve(code, url).stdout == "1\n"
    reader = MetricsReader(connect(url))
    ((calls, _),) = reader.calls(reader.patterns("hits"))
    assert (reader.totals().counts.launches, len({call[0].shape for call in calls})) == (61, 20)


def test_children_report_their_own_launches_and_not_their_parents(serve, url):
    code = """
        import multiprocessing
        launch(1000); miss()
        for leave in (sys.exit, lambda: os._exit(not aot.metrics.flush(60))):
            if not (child := os.fork()):
                launch(100)
                leave()
            assert os.waitpid(child, 0)[1] == 0
        for target in (launch, miss, int):
            child = multiprocessing.get_context("fork").Process(target=target)
            child.start(); child.join()
    """
    serve(code, url)
    assert totals(url) == Counts(1201, 2, 0, 1)


def test_a_child_that_opens_the_release_itself_reports_at_its_end(built, url):
    code = """
        import multiprocessing, sys, numpy as np, aot
        def work():
            aot.open(store=sys.argv[1])["shift"](np.ones(4), np.ones(4))
        child = multiprocessing.get_context("fork").Process(target=work)
        child.start(); child.join()
    """
    python(code, built.store, AOT_METRICS_URL=url)
    assert totals(url).launches == 1


def test_a_fork_during_the_import_of_redis_leaves_the_child_able_to_report(serve, url):
    code = """
        import time
        while "redis" not in sys.modules:
            time.sleep(0.001)
        child = os.fork()
        launch()
        assert aot.metrics.flush(60)
        assert not child or os.waitpid(child, 0)[1] == 0
    """
    serve(code, f"{url}&interval=0.2")
    assert totals(url).launches == 2


def test_outages_and_retries_lose_nothing_and_double_nothing(serve, own_redis, monkeypatch):
    url = f"{own_redis.url}?interval=0.05"
    monkeypatch.setenv("AOT_METRICS_URL", url)
    code = "for line in sys.stdin: print(eval(line), flush=True)"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(serve.command(code), text=True, **pipes) as process:

        def ask(line):
            print(line, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        ask("launch(5, 77)")
        wait_for(lambda: totals(url).launches == 5)
        assert [one.deployment.chips for one in MetricsReader(connect(url)).running()] == [(0,)]

        # The report that times out is in Redis's socket, and lands when that goes on.
        own_redis.process.send_signal(signal.SIGSTOP)
        ask("launch(30), miss()")
        assert ask("aot.metrics.flush(0.1)") == "False"
        assert "Counts are kept" in process.stderr.readline()
        ask("launch(200)")
        own_redis.process.send_signal(signal.SIGCONT)
        wait_for(lambda: ask("aot.metrics.flush(60)") == "True")
        assert totals(url) == Counts(235, 1, 0, 1)

        own_redis.stop()
        ask("launch(4000)")
        assert ask("aot.metrics.flush(60)") == "False"
        own_redis.start()
        wait_for(lambda: ask("aot.metrics.flush(60)") == "True")
        reader = MetricsReader(connect(url))
        assert reader.totals().counts == Counts(4000)
        ((calls, _),) = reader.calls(reader.patterns("hits"))
        assert {call[0].shape for call in calls} == {(4,), (77,)}

        own_redis.process.send_signal(signal.SIGSTOP)
        _, errors = process.communicate("launch()\n", timeout=60)
    assert process.returncode == 0
    assert "Counts are kept" not in errors and own_redis.password not in errors


def test_misses_past_the_bound_are_still_counted(serve, url, connection):
    code = f"""
        from aot.metrics import reporter
        with reporter._busy:
            for n in range({MAX_PATTERNS + 10}):
                try:
                    kernels.get("shift", dtype=n)
                except aot.NoVariantError:
                    pass
            miss()
        assert aot.metrics.flush(60)
    """
    serve(code, url)
    reader = MetricsReader(connection)
    assert len(reader.patterns("misses")) == MAX_PATTERNS
    assert (reader.totals().dropped, reader.totals().counts.misses) == (11, 1)


def test_an_array_passed_as_a_label_is_not_sent(serve, url, connection):
    code = """
        try:
            kernels.get("shift", dtype=np.array([12345]))
        except aot.NoVariantError:
            pass
    """
    serve(code, url)
    assert MetricsReader(connection).patterns("misses")[0].pattern.asked == {"dtype": "<ndarray>"}


@pytest.mark.parametrize("fault", ["address", "package", "dead"])
def test_a_fault_warns_once_and_the_kernels_run(serve, fault, tmp_path):
    url = f"{'http' if fault == 'address' else 'redis'}://:hunter2@127.0.0.1:{free_port()}"
    code = f"""
        if {fault == "package"}:
            sys.modules["redis"] = None
        for _ in range(2):
            kernels = aot.open(store=sys.argv[1], cache_dir=sys.argv[2])
            launch(); miss(); aot.metrics.flush(60)
    """
    errors = serve(code, url, "-Walways::RuntimeWarning").stderr
    assert errors.count("RuntimeWarning: ") == 1 and "hunter2" not in errors
    assert {"address": "not a Redis address", "package": "extra", "dead": "refused"}[
        fault
    ] in errors


def test_the_doctor_checks_that_redis_takes_reports(connection, url, monkeypatch):
    from aot.doctor import _metrics

    assert _metrics()[0] == "absent"
    monkeypatch.setenv("AOT_METRICS_URL", url)
    assert _metrics()[0] == "ok"
    assert MetricsReader(connection).totals().counts == Counts()

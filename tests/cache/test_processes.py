"""The ways to turn the cache on, and many processes and threads under it."""

import json
import os
import signal
import subprocess
import sys
import venv

import pytest
from cache.machines import FILL, STARTUP_MODULES
from projects import ROOT, python, run
from services import Redis

import aot.jit
from aot.errors import UsageError
from aot.metrics.connection import connect
from aot.metrics.reading import MetricsReader

RUN = (sys.executable, "-m", "aot", "run")


def test_eight_ranks_compile_a_kernel_once_and_upload_it_before_they_are_killed(site):
    program = """
        import multiprocessing
        from lib.fill import Fill

        context = multiprocessing.get_context("fork")
        together = context.Barrier(8)

        def rank(_):
            together.wait()
            return launch(Fill(2))

        with context.Pool(8) as pool:
            print(set(pool.map(rank, range(8), chunksize=1)))
    """
    done = site.run(program)
    assert (done.printed, done.counts) == ("{2.0}", (7, 1))
    assert len(site.entries("code")) == 1


def test_threads_and_a_later_fork_share_the_cache(site):
    program = """
        import threading, aot.jit
        from concurrent.futures import ThreadPoolExecutor
        from lib.fill import Fill

        # Before 4.9, the DSL itself cannot compile in two threads at once.
        one_at_a_time = threading.Semaphore(8 if cutlass.__version__ >= "4.9" else 1)

        def work(value):
            with one_at_a_time:
                return launch(Fill(value))

        with ThreadPoolExecutor(8) as pool:
            print(list(pool.map(work, [1, 2] * 4)), flush=True)
        if not os.fork():
            print(launch(Fill(2)), launch(Fill(3)), aot.jit.stats()["compiles"], aot.jit.flush())
            sys.stdout.flush()
            os._exit(0)
        os.wait()
    """
    done = site.run(program)
    assert done.printed == f"{[1.0, 2.0] * 4}\n2.0 3.0 1 True"
    assert (done.counts, len(site.entries("code"))) == ((7, 3), 3)


def test_enable_works_after_the_dsls_import_and_reaches_children_and_metrics(site, tmp_path):
    program = """
        import subprocess, aot.jit
        from lib.fill import Fill

        if sys.argv[1] == "parent":
            launch(Fill(1))
            aot.jit.enable("store")
            launch(Fill(2))
            subprocess.run([sys.executable, __file__, "child"], check=True)
        launch(Fill(2))
        print([aot.jit.stats()[name] for name in ("hits", "compiles")], flush=True)
    """
    redis = Redis(tmp_path / "redis")
    try:
        redis.start()
        done = site.run(program, "parent", cached=False, AOT_METRICS_URL=redis.url)
        totals = MetricsReader(connect(redis.url)).totals()
    finally:
        redis.stop()
    assert done.printed == "[1, 0]\n[1, 1]"
    assert (totals.drop_in.hits, totals.drop_in.compiles) == (2, 1)
    assert (totals.counts.cache_hits, totals.counts.misses) == (0, 0)


def test_a_python_without_cute_aot_is_served_and_keeps_its_own_sitecustomize(site):
    site.run(FILL, 2)
    venv.create(site.root / "bare")
    (site.packages / "sitecustomize.py").write_text("print('customised')")
    env = site.environment()
    folders = [one for one in env["PYTHONPATH"].split(":") if not os.path.isdir(f"{one}/aot")]
    env["PYTHONPATH"] = ":".join(folders)
    command = [site.root / "bare/bin/python", site.program(FILL), 2]
    done = run([*RUN, "--store", site.store, "--", *command], cwd=ROOT, **env)
    assert done.stdout.split()[-2:] == ["customised", "2.0"]
    assert "hits 1, compiles 0" in done.stderr


def test_an_unknown_dsl_compiles_as_before_with_one_warning(site):
    program = f"cutlass.__version__ = '5.0.0'\nimport aot.jit\naot.jit.enable('store')\n{FILL}"
    done = site.run(program, 2, cached=False)
    (warning,) = done.warnings
    assert done.printed == "2.0" and "the cache is off" in warning and "5.0.0" in warning


def test_a_program_that_does_not_use_the_dsl_loads_no_cache():
    code = "import sys; print(*sorted(m for m in sys.modules if m.split('.')[0] == 'aot'))"
    done = run([*RUN, "--", sys.executable, "-c", code])
    assert (done.stdout, done.stderr) == (f"{STARTUP_MODULES}\n", "")
    assert python(code) == ""


def test_the_command_does_not_outlive_a_run_that_is_killed():
    command = [*RUN, "--", "sh", "-c", "echo; exec sleep 600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.kill()
        assert process.communicate(timeout=60)[0] == b""


def test_one_summary_covers_all_processes(site):
    program = """
        from lib.fill import Fill
        if not os.fork():
            launch(Fill(1)), launch(Fill(2))
            os._exit(0)
        os.wait()
        launch(Fill(2))
    """
    lines = site.run(program, options=("--record", site.root / "a")).errors.splitlines()
    assert lines[0].startswith("aot.jit: cute: hits 1, compiles 2, saved")
    assert lines[1:] == [f"aot.jit: recorded 2 compiles in {site.root / 'a'}"]


def test_streams_arguments_status_and_signals_pass_through(tmp_path):
    script = 'cat; echo "$@" >&2; yes | head -0; exit 7'
    command = [*RUN, "--report", tmp_path / "report", "--", "sh", "-c", script, "-", "--json", "--"]
    done = subprocess.run(command, input="text", capture_output=True, text=True)
    assert (done.stdout, done.stderr, done.returncode) == ("text", "--json --\n", 7)
    assert json.loads((tmp_path / "report").read_text())["compiles"] == 0

    command = [*RUN, "--", "sh", "-c", "echo; exec sleep 60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
    assert process.returncode == -signal.SIGTERM


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((), "name a command"),
        (("--on-miss", "never", "--", "true"), "Choose from: compile, warn, error"),
        (("--release", "", "--", "true"), "release is empty"),
        (("--compilers", "cuet", "--", "true"), "Choose from: cute"),
        (("--verify", "2", "--", "true"), "Write a number from 0 to 1"),
        (("--store", "ftp://kernels", "--", "true"), "no kind of store"),
        (("--report", "/proc/absent/report", "--", "true"), "cannot write"),
        (("--", "no-such-program"), "cannot run 'no-such-program'"),
    ],
)
def test_a_wrong_command_line_is_refused(args, message):
    done = run([*RUN, *args])
    assert done.returncode == 2 and message in done.stderr


def test_a_wrong_variable_is_named(monkeypatch):
    monkeypatch.setenv("AOT_JIT_READ_ONLY", "perhaps")
    with pytest.raises(UsageError, match="AOT_JIT_READ_ONLY is 'perhaps'"):
        aot.jit.enable()
    assert "AOT_JIT" not in os.environ

"""No process waits for another in vain, and a volume's modes cost no more than they must."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from cache.machines import FILL, ToySite
from projects import run, wait_for
from services import free_port

from aot.base import locks
from aot.store.disk_cache import DiskCache

# It runs its first argument inside the compile.
HOLDER = """
    import ctypes, pathlib, time, toy
    compile = toy.Pending.compile

    def slowly(self):
        pathlib.Path(f"compiling-{os.getpid()}").touch()
        exec(sys.argv[1])
        return compile(self)

    toy.Pending.compile = slowly
    from lib.fill import Fill
    launch(Fill(2))
"""


@pytest.fixture
def site(tmp_path):
    return ToySite(tmp_path)


@contextmanager
def compiling(site, inside, *front):
    """A process that is in the middle of a compile, on the disk named `shared`."""
    env = os.environ | {k: str(v) for k, v in site.environment("shared").items()} | {"AOT_JIT": "1"}
    before = len(list(site.root.glob("compiling-*")))
    command = [*front, sys.executable, site.program(HOLDER), inside]
    with subprocess.Popen(command, cwd=site.root, env=env) as process:
        try:
            wait_for(lambda: len(list(site.root.glob("compiling-*"))) > before, 30)
            yield process
        finally:
            process.kill()


def test_a_suspended_holder_is_named_and_left_behind(site):
    with compiling(site, "time.sleep(600)") as holder:
        holder.send_signal(signal.SIGSTOP)
        done = site.run(FILL, 2, disk="shared")
    (warning,) = done.warnings
    assert (done.printed, done.counts) == ("2.0", (0, 1))
    assert "compiling lib.fill.Fill with no more waiting" in warning and "suspended" in warning


@pytest.mark.parametrize(
    "inside",
    [
        "time.sleep(3)",
        # No other thread runs meanwhile, as in a compiler's native code.
        "sys.setswitchinterval(60)\nend = time.time() + 4\nwhile time.time() < end: pass",
    ],
)
def test_a_slow_holder_is_waited_for(site, inside):
    patience = "import aot.base.locks; aot.base.locks._SILENT_SECONDS = 1.8\n"
    with compiling(site, inside):
        done = site.run(patience + FILL, 2, disk="shared")
    assert (done.counts, done.warnings) == ((1, 0), [])


def test_a_wait_has_an_end_even_if_the_holder_lives(site):
    with compiling(site, "time.sleep(600)"):
        (path,) = site.root.glob("disk-shared/v1/.*.lock")
        with path.open("r+") as file, pytest.raises(TimeoutError, match="held its lock"):
            locks.lock_file(file.fileno(), 0.1)


def test_ranks_do_not_queue_for_an_entry_that_they_would_not_trust(site):
    # As on an SMB mount, every file shows that anyone can write it.
    site.prologue += (
        "move = os.replace\nos.replace = lambda a, b: (os.chmod(a, 0o777), move(a, b))\n"
    )
    with compiling(site, "time.sleep(600)") as first, compiling(site, "time.sleep(600)") as second:
        assert (first.poll(), second.poll()) == (None, None)


@pytest.mark.parametrize(("service", "counts"), [({"KUBERNETES_SERVICE_HOST": "pod"}, 1), ({}, 0)])
def test_a_pods_group_may_write_the_cache_and_another_group_may_not(
    site, monkeypatch, service, counts
):
    site.run(FILL, 2, disk="volume")
    run(["chmod", "-R", "g+rw", site.root / "disk-volume"])
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    command = "unshare", "--map-user=10001", "--map-group=2000", sys.executable, "program.py", 2
    done = run(command, site.root, **site.environment("volume"), AOT_JIT=1, **service)
    assert f"hits {counts}, compiles {1 - counts}," in done.stderr


def test_a_full_cache_is_measured_once_for_many_writes(tmp_path, monkeypatch):
    monkeypatch.setenv("AOT_CACHE_SIZE", "64000")
    cache, scans, scan = DiskCache(tmp_path), [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: scans.append(path) or scan(path))
    for number in range(1280):
        assert cache.write(f"{number:064}.jit", bytes(100))
    assert len(scans) < 1280 / 8
    assert 62000 < sum(path.stat().st_size for path in tmp_path.rglob("*.jit")) <= 64000


def test_a_credential_process_that_hangs_delays_no_compile(site):
    # It ends when nothing reads from it any more.
    helper = "sh -c 'while echo; do sleep 0.2; done'"
    (site.root / "config").write_text(f"[default]\ncredential_process = {helper}\n")
    env = {"AWS_CONFIG_FILE": "config", "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}
    done = site.run(FILL, 2, store="s3://kernels/a", AOT_JIT_TIMEOUT=0.5, **env)
    (warning,) = done.warnings
    assert (done.printed, done.counts) == ("2.0", (0, 1)) and "no answer in 0.5 s" in warning

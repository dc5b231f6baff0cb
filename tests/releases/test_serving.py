"""Serving processes, their disk cache, and a store behind HTTP that comes and goes."""

import functools
import os
import shutil
import subprocess
import sys
import textwrap
import threading
import time
import warnings
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from faulty_proxy import FaultyProxy
from projects import damage, python, wait_for

import aot
from aot.releases import gc
from aot.store import open_store, tags

LAUNCH = textwrap.dedent("""
    import array, sys, aot
    from stand_ins import FakeTensor
    def launch(kernels):
        x = array.array("f", [10] * 4)
        tensor = FakeTensor("float32", (4,), (1,), x.buffer_info()[0])
        kernels["shift"](tensor, tensor)
        return int(x[0])
""")
ONCE = LAUNCH + "sys.stdin.read(); print(launch(aot.open('prod')))"


class Files(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path.endswith(".so"):
            self.server.libraries_flow.wait()
        if self.server.status:
            self.send_error(self.server.status)
        else:
            super().do_GET()

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def stop(self):
        self.libraries_flow.set()
        self.shutdown()
        self.server_close()

    def downloads(self):
        return sum(path.endswith(".so") for path in self.requests)

    def handle_error(self, *args):
        pass


@pytest.fixture
def server(project, monkeypatch):
    """A static server over the project's store, which the project then opens."""
    server = Server(("127.0.0.1", 0), functools.partial(Files, directory=project.root))
    server.requests, server.status, server.libraries_flow = [], None, threading.Event()
    server.libraries_flow.set()
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    server.folder, project.store = project.store, f"http://127.0.0.1:{server.server_port}/store"
    monkeypatch.setenv("AOT_STORE", project.store)
    monkeypatch.setenv("AOT_CACHE_DIR", str(project.cache))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    yield server
    server.stop()


def start(code=ONCE):
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, "-c", code], stdin=pipe, stdout=pipe, text=True)


def output(process):
    with process.stdout:
        return process.stdout.read().strip(), process.wait()


def test_32_processes_on_an_empty_cache_download_once(server):
    processes = [start() for _ in range(32)]
    for process in processes:
        process.stdin.close()
    assert [output(process) for process in processes] == [("35", 0)] * 32
    assert server.downloads() == 1


def test_killing_the_downloader_stalls_nobody(server):
    server.libraries_flow.clear()
    first, second = start(), start()
    first.stdin.close()
    wait_for(server.downloads)
    second.stdin.close()
    wait_for(lambda: sum(path.endswith("current") for path in server.requests) == 2)
    first.kill()
    # Well inside the time for which a live holder of the lock is waited for.
    wait_for(lambda: server.downloads() >= 2, seconds=30)
    server.libraries_flow.set()
    assert (output(first)[1], output(second)) == (-9, ("35", 0))


def test_a_fork_works_even_while_another_thread_is_loading(server):
    code = LAUNCH + textwrap.dedent("""
        import os, threading
        kernels = aot.open("prod")
        thread = threading.Thread(target=launch, args=(kernels,))
        thread.start()
        sys.stdin.read()
        if not (child := os.fork()):
            os._exit(launch(kernels))
        print("forked", flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), launch(kernels))
    """)
    server.libraries_flow.clear()
    process = start(code)
    wait_for(server.downloads)
    process.stdin.close()
    assert process.stdout.readline() == "forked\n"
    server.libraries_flow.set()
    assert output(process) == ("35 35", 0)


def test_a_warm_cache_asks_nothing_for_a_digest_or_offline(project, server):
    with pytest.raises(aot.StoreError, match="offline is set"):
        project.open("prod", offline=True)
    assert not server.requests
    assert project.shifted("prod") == 35
    server.requests.clear()
    assert project.shifted(project.releases[2]) == 35
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        project.open("prod", offline=True).preload()
    assert not server.requests


def test_only_an_unreachable_store_falls_back_to_the_last_known_release(project, server):
    project.shifted("prod")
    server.status = 403
    with pytest.raises(aot.StoreError, match=r"refused .* 403"):
        project.open("prod")
    server.status = 503
    with pytest.warns(RuntimeWarning, match=f"using release {project.releases[2][:12]}"):
        assert project.shifted("prod") == 35
    server.status = None
    damage(server.folder / "tags/prod/current")
    with pytest.raises(aot.IntegrityError):
        project.open("prod")
    shutil.rmtree(server.folder / "tags/prod")
    with pytest.raises(aot.NotFoundError):
        project.open("prod")
    with pytest.raises(aot.StoreError, match="offline is set"):
        project.open("prod", offline=True)


def test_what_another_user_could_have_written_is_no_last_known_release(project, server):
    project.shifted("prod")
    project.cache.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="another user"), pytest.raises(aot.StoreError):
        project.open("prod", offline=True)


@pytest.mark.parametrize("fault", ["cut", "drip"])
def test_a_spoiled_download_is_tried_again(project, server, fault):
    faults = iter([fault])
    with FaultyProxy(
        server.server_port, lambda _, path: next(faults, None) if ".so" in path else None
    ) as proxy:
        project.store = f"http://127.0.0.1:{proxy.port}/store"
        assert (project.shifted("prod"), proxy.spoiled[fault]) == (35, 1)


def test_a_cdn_that_refuses_urllib_serves_and_is_told_to_revalidate_only_the_tag(project, server):
    with FaultyProxy(server.server_port, lambda *_: "cloudflare") as proxy:
        project.store = f"http://127.0.0.1:{proxy.port}/store"
        assert project.shifted("prod") == 35
    assert [headers["Cache-Control"] for headers in proxy.headers] == ["no-cache", None, None]


@pytest.mark.parametrize("name", ["my store", "störe", "100%", "a%20b"])
def test_a_path_is_sent_as_a_browser_would(project, server, name):
    server.folder.rename(project.root / name.replace("%20", " "))
    assert project.open("prod", store=f"HTTP://127.0.0.1:{server.server_port}/{name}/")


def test_an_http_store_is_read_only(project, server):
    assert project.json("show", "prod")["release"] == project.releases[2]
    done = project.run("build", "src")
    assert (done.returncode, "is read-only" in done.stderr) == (1, True)
    with pytest.raises(aot.UsageError) as caught:
        project.open(store="https://user:hunter2@127.0.0.1/store")
    assert "hunter2" not in str(caught.value)


def test_a_process_serves_on_as_its_tag_moves_gc_runs_and_cache_and_store_go(
    project, server, monkeypatch
):
    kernels, store = project.open("prod"), open_store(server.folder)
    kernels.preload()
    tags.move(store, "prod", project.releases[0])
    now = time.time() + 100 * 86400
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now)
        removed = gc.collect(store, gc.Policy(releases=True, keep=0), apply=True).releases
    assert kernels.digest in removed
    shutil.rmtree(project.cache)
    server.stop()
    x = np.full(4, 10, np.float32)
    kernels["shift"](x, x)
    assert x[0] == 35
    with pytest.raises(aot.NoVariantError, match="nearest: dtype="):
        kernels["shift"](x.astype(np.float64), x)


@pytest.mark.parametrize("harm", ["truncated", "flipped", "swapped"])
def test_wrong_bytes_are_never_loaded_from_the_cache_or_the_store(project, server, harm):
    stored, other = (
        next(server.folder.glob(f"releases/{project.releases[n]}/*/*.so")) for n in (2, 0)
    )

    def spoil(path):
        data = other.read_bytes() if harm == "swapped" else path.read_bytes()
        path.unlink()
        path.write_bytes(data[:-100] if harm == "truncated" else data)
        if harm == "flipped":
            damage(path)

    project.json("fetch", "prod")
    cached = project.cache / "v1" / stored.name
    spoil(cached)
    assert python(LAUNCH + "print(launch(aot.open('prod')))") == "35"
    assert cached.read_bytes() == stored.read_bytes()
    spoil(cached)
    spoil(stored)
    with pytest.raises(aot.IntegrityError, match=stored.name):
        project.shifted("prod")


def test_the_cache_keeps_to_its_size_and_evicts_what_was_used_least_lately(
    project, server, monkeypatch
):
    first, second, third = (
        next(server.folder.glob(f"releases/{r}/*/*.so")) for r in project.releases
    )
    limit = first.stat().st_size + third.stat().st_size + 8000
    monkeypatch.setenv("AOT_CACHE_SIZE", str(limit))
    for number in (0, 1, 0, 2):
        project.open(project.releases[number]).preload()
        time.sleep(0.02)
    assert {path.name for path in project.cache.glob("v1/*.so")} == {first.name, third.name}
    assert sum(path.stat().st_size for path in project.cache.glob("v1/*")) <= limit
    assert second.name not in os.listdir(project.cache / "v1")


def test_a_full_disk_costs_only_the_download(project, server):
    code = LAUNCH + textwrap.dedent("""
        import errno, os
        def full(*args):
            raise OSError(errno.ENOSPC, "No space left on device")
        os.replace = full
        print(launch(aot.open("prod")))
    """)
    assert python(code) == "35"
    # Only the locks of the index and the library are left.
    assert [path.suffix for path in project.cache.glob("v1/*")] == [".lock", ".lock"]

"""A program goes on with right results through a store's and a disk's faults, and is told once."""

import shutil
import sys
import textwrap
import threading
import uuid
import zipfile

import pytest
from cache.machines import ToySite
from faulty_proxy import FaultyProxy
from faulty_servers import CredentialEndpoint, PrivateCa, TlsFront
from projects import run, wait_for
from services import BUCKET

from aot.releases.gc import Policy, collect
from aot.store import open_store

TOOLS = """
import logging, pathlib, threading, aot, aot.jit
from lib.fill import Fill

def fill(*values):
    print(*(launch(Fill(value)) for value in values), flush=True)

def spoil(fault):
    pathlib.Path("fault").write_text(fault)

recovered = threading.Event()
logging.getLogger("aot.jit").setLevel(logging.INFO)
logging.getLogger("aot.jit").addFilter(lambda one: "again" in one.msg and recovered.set() or True)
"""
ALL, PRINTED = "fill(0, 1, 2, 3)", "0.0 1.0 2.0 3.0"


def program(source):
    return TOOLS + textwrap.dedent(source)


@pytest.fixture(scope="module")
def warm(tmp_path_factory, s3_server):
    """A site whose disk named `warm` holds Fill(0) to Fill(3), and what it put in a store."""
    site, url = ToySite(tmp_path_factory.mktemp("faults")), f"s3://{BUCKET}/{uuid.uuid4().hex}"
    with pytest.MonkeyPatch.context() as patch:
        for name, value in s3_server.env().items():
            patch.setenv(name, value)
        assert site.run(program(ALL), disk="warm", store=url, AOT_JIT_TIMEOUT=60).warnings == []
        store = open_store(url)
        return site, {entry.key: store.get(entry.key) for entry in store.scan("cache/")}


@pytest.fixture
def site(warm, tmp_path):
    """A copy, with those entries in its store."""
    site = ToySite(shutil.copytree(warm[0].root, tmp_path / "copy", symlinks=True))
    for key, data in warm[1].items():
        open_store(site.store, create=True).put(key, data)
    return site


@pytest.fixture
def bucket(warm, s3, monkeypatch):
    """An S3 store with those entries."""
    monkeypatch.setenv("AOT_JIT_TIMEOUT", "60")
    store = open_store(f"s3://{BUCKET}/{uuid.uuid4().hex}")
    store.each(lambda item: store.put(*item), warm[1].items())
    return store


@pytest.fixture
def proxy(site, s3, bucket, monkeypatch):
    """It is in front of the bucket for programs, and has the fault that they last gave `spoil`."""
    (file := site.root / "fault").touch()

    def choose(method, path):
        only, _, fault = file.read_text().rpartition(" ")
        return fault or None if only in ("", method) else None

    with FaultyProxy(s3.port, choose) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.port}")
        yield proxy


def keys(store, kind):
    return sorted(entry.key for entry in store.scan(f"cache/jit/1/{kind}/"))


def test_a_dropped_handshake_and_a_failure_of_credentials_pass_unnoticed(site, s3, bucket):
    authority = PrivateCa(site.root / "ca")
    with TlsFront(s3.port, authority, drops=2) as front, CredentialEndpoint(s3, 3) as endpoint:
        env = {"AWS_ENDPOINT_URL": front.url, "AWS_CA_BUNDLE": authority.ca, **endpoint.env()}
        done = site.run(program(ALL), store=bucket.url, **env)
    assert (done.printed, done.counts, done.warnings) == (PRINTED, (4, 0), [])
    assert (front.drops, endpoint.failures) == (0, 0)


@pytest.mark.parametrize("fault", ["503", "drip"])
def test_an_outage_is_no_miss_and_ends_when_the_store_returns(site, bucket, proxy, fault):
    source = f"""
        spoil({fault!r}); fill(8, 9)
        spoil(""); assert recovered.wait(100)
        aot.jit.flush()
        print(aot.jit.stats()["hits"]); fill(0, 1)
    """
    done = site.run(program(source), store=bucket.url, AOT_JIT_TIMEOUT=2)
    (warning,) = done.warnings
    assert (done.printed, done.counts) == ("8.0 9.0\n0\n0.0 1.0", (2, 2))
    assert "hits 2, compiles 2, unanswered 2," in done.errors
    (reason,) = set(done.reasons())
    assert reason.startswith(f"the store {bucket.url} cannot be used: ") and reason in warning
    assert len(keys(bucket, "code")) == 6


def test_an_exit_does_not_wait_for_ever_for_an_upload(site, bucket, proxy):
    source = "spoil('PUT drip'); aot.cache.process._EXIT_SECONDS = 0.5; fill(0, 8)"
    done = site.run(program(source), store=bucket.url)
    (warning,) = done.warnings
    assert (done.printed, done.counts) == ("0.0 8.0", (1, 1)) and "did not finish" in warning


def test_a_refusal_is_no_miss_even_where_compiling_is_forbidden(site, bucket):
    source = """
        fill(0)
        aot.jit.enable(on_miss="error")
        try:
            fill(1)
        except aot.jit.MissError as error:
            print(isinstance(error, aot.StoreError), error)
    """
    done = site.run(program(source), store=bucket.url, AWS_SECRET_ACCESS_KEY="dummy-and-wrong")
    (warning,) = done.warnings
    assert done.printed.startswith("0.0\nTrue lib.fill.Fill could not be looked up")
    assert all("S3 refused to read" in text for text in (warning, done.printed, *done.reasons()))
    assert done.report["unanswered"] == 1


def test_a_store_that_refuses_writes_is_still_read(site, s3, bucket):
    source = "fill(8); aot.jit.flush(); fill(9, 0)"
    done = site.run(program(source), store=bucket.url, **s3.env("reader"))
    (warning,) = done.warnings
    assert (done.printed, done.counts) == ("8.0\n9.0 0.0", (1, 2))
    assert "new kernels are not shared: S3 refused to write" in warning


def test_a_new_machine_fetches_a_programs_entries_ahead_and_keeps_them(site, bucket, proxy):
    assert site.run(program("fill(0); import time; time.sleep(1)"), store=bucket.url).counts == (
        1,
        0,
    )
    # The first entry and its bundle, and then those that the program has yet to ask for.
    wait_for(lambda: len(proxy.requests) == 5)
    done = site.run(program(ALL), store=bucket.url, disk="new")
    assert (done.printed, done.counts, done.warnings) == (PRINTED, (4, 0), [])
    assert site.run(program(ALL), store=bucket.url, disk="new").counts == (4, 0)
    assert [method for method, _ in proxy.requests] == ["GET"] * 10


def test_a_damaged_bundle_is_passed_over_and_replaced(site, bucket):
    (key,) = keys(bucket, "bundles")
    sound = bucket.get(key)
    bucket.put(key, sound[:-1])
    done = site.run(program(ALL), store=bucket.url)
    assert (done.printed, done.counts, bucket.get(key)) == (PRINTED, (4, 0), sound)


def test_a_bundle_does_not_hide_that_an_entry_was_found_to_be_wrong(site, bucket):
    site.run(program("fill(1)"), store=bucket.url, AOT_JIT_VERIFY=1, TOY_ERROR=5)
    assert site.run(program(ALL), store=bucket.url).printed == "0.0 6.0 2.0 3.0"
    assert site.run(program(ALL), store=bucket.url, AOT_JIT_VERIFY=1).report["mismatches"] == 1
    done = site.run(program(ALL), store=bucket.url)
    assert (done.printed, done.counts) == (PRINTED, (4, 0))


def test_gc_may_be_killed_or_run_meanwhile(site):
    # A killed gc has removed any part of the entries.
    site.entries("kernels")[0].unlink()
    site.entries("code")[0].unlink()
    source = f"{ALL}; spoil(''); [(fill(n), aot.jit.flush()) for n in range(4, 10)]"
    finished, removed = threading.Event(), []

    def keep_collecting():
        while not finished.wait(0.002):
            if (site.root / "fault").exists():
                found = collect(open_store(site.store), Policy(cache_days=0), apply=True)
                removed.append(found.cache_entries)

    (thread := threading.Thread(target=keep_collecting)).start()
    try:
        done = site.run(program(source))
    finally:
        finished.set()
        thread.join()
    assert done.printed == "\n".join([PRINTED, *(f"{n}.0" for n in range(4, 10))])
    assert (done.counts[1], done.warnings) == (7, []) and sum(removed) > 3


def test_a_disk_that_is_full_or_read_only_is_named_and_the_store_serves(site):
    source = f"""
        import subprocess
        os.mkdir("small")
        subprocess.run("mount -t tmpfs -o size=4k none small".split(), check=True)
        for options in ("rw", "ro"):
            subprocess.run(["mount", "-o", f"remount,bind,{{options}}", "small"], check=True)
            if not os.fork():
                aot.jit.enable("store", cache_dir="small")
                {ALL}; fill(8)
                sys.exit()
            assert os.wait()[1] == 0
    """
    python = sys.executable, site.program(program(source))
    done = run(["unshare", "--map-root-user", "--mount", *python], site.root, **site.environment())
    assert done.stdout == f"{PRINTED}\n8.0\n" * 2, done.stderr
    full, first, read_only, second = done.stderr.splitlines()
    assert "No space left on device" in full and "hits 4, compiles 1," in first
    assert "Read-only file system" in read_only and "hits 5, compiles 0," in second


def test_a_disk_that_cannot_be_read_does_not_pass_for_an_empty_one(site):
    (site.root / "disk-warm" / "v1").chmod(0)
    source = "aot.jit.enable(); fill(0, 1); print(aot.jit.stats()['misses'][0]['reason'])"
    python = sys.executable, site.program(program(source))
    # Root reads anything, so this runs as another user.
    done = run(["unshare", "--map-user=1", *python], site.root, **site.environment("warm"))
    (site.root / "disk-warm" / "v1").chmod(0o755)
    (printed, reason), (warning, summary) = done.stdout.splitlines(), done.stderr.splitlines()
    assert printed == "0.0 1.0" and reason.endswith("v1 cannot be read: Permission denied")
    assert reason in warning and "compiles 2, unanswered 2," in summary


def test_an_unrelated_zip_on_the_path_changes_nothing(site):
    with zipfile.ZipFile(site.root / "other.zip", "w") as archive:
        archive.writestr("other.py", "VALUE = 8")
    path = f"{site.root / 'other.zip'}:{site.environment()['PYTHONPATH']}"
    source = program("import other; fill(0, other.VALUE)")
    done = site.run(source, options=["--on-miss", "compile"], PYTHONPATH=path)
    assert (done.printed, done.counts, done.warnings) == ("0.0 8.0", (1, 1), [])


def test_with_trusted_keys_only_this_hosts_own_compiles_are_loaded(site):
    assert site.run(program("fill(0)"), disk="host").counts == (1, 0)
    before = {path: path.stat().st_mtime_ns for path in site.store.rglob("*")}
    source = program("os.chdir('/'); fill(0, 1); print(os.environ['AOT_TRUSTED_KEYS'])")
    given = {"options": ["--on-miss", "compile"], "disk": "host", "AOT_TRUSTED_KEYS": "keys"}
    first, second = site.run(source, **given), site.run(source, **given)
    assert (first.counts, second.counts) == ((0, 2), (2, 0))
    assert first.printed == second.printed == f"0.0 1.0\n{site.root / 'keys'}"
    (warning,) = first.warnings
    assert "is not used, because it is unsigned" in warning
    assert {path: path.stat().st_mtime_ns for path in site.store.rglob("*")} == before

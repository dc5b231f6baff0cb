"""Expiry never breaks a release that is in use."""

import os
import shutil
import threading
import time

import pytest
from faulty_proxy import FaultyProxy
from projects import counts, damage

import aot
from aot.builder import make
from aot.formats import checksummed
from aot.measure.results import VERIFIED, Verdict, record_verdicts
from aot.releases import gc
from aot.releases.oci import export_image
from aot.releases.promote import promote
from aot.store import claims, open_store, releases
from aot.store.disk_cache import DiskCache

EVERYTHING = gc.Policy(cache_days=0, record_days=0, releases=True, keep=0, release_days=0)


def files(project):
    return {path for path in project.store.rglob("*") if path.is_file()}


@pytest.fixture
def later(monkeypatch):
    """Moves the clock on by some days."""
    real = time.time
    return lambda days: monkeypatch.setattr(time, "time", lambda: real() + days * 86400)


def test_the_command_is_a_dry_run_unless_told_otherwise(project):
    for path in list(project.store.glob("cache/objects/*/*"))[:2]:
        os.utime(path, (0, 0))
    before = files(project)
    assert "dry run" in project.run("gc", "--releases").stdout
    assert files(project) == before
    report = project.json("gc", "--releases", "--apply")
    assert (report["cache_entries"], report["records"], report["releases"]) == (2, 0, [])
    assert len(before - files(project)) == 2


def test_releases_go_only_when_asked_and_never_tagged_or_recent_ones(project, later):
    store, (first, second, _) = open_store(project.store), project.releases

    def removed(**policy):
        return gc.collect(store, gc.Policy(**policy), apply=True).releases

    assert removed(releases=True, keep=0, release_days=0) == []
    later(20)
    assert removed(releases=True, keep=0) == []
    later(100)
    assert removed(keep=0) == removed(releases=True) == []
    assert not (project.store / "cache").exists()
    assert not (project.store / "builds").exists()
    assert [project.shifted(release) for release in project.releases] == [21, 31, 35]
    assert removed(releases=True, keep=2) == [first]
    assert removed(releases=True, keep=0) == [second]
    assert os.listdir(project.store / "releases") == project.releases[2:]
    assert project.json("audit", "prod")["ok"]
    assert "has no release" in project.run("rollback", "prod").stderr


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text('{"format": 1, "started": 0}')
        os.utime(folder / name, (0, 0))
    return {folder / name for name in names}


def test_only_our_own_files_are_collected(project, later):
    store, first, name = open_store(project.store), project.releases[0], "a" * 64
    library = releases.read_index(store, first).kernels["shift"].libraries["host"]
    record_verdicts(store, first, library, 0, [Verdict(VERIFIED, device="a CPU")])
    kinds = "results", "lowered", "jit/1/direct", "jit/1/refuted", "jit/12/future"
    plant(project.store, *(f"cache/{kind}/{name}" for kind in kinds))
    plant(project.store, f"releases/{first}/results/{name}/tune/10/{name[:16]}")
    plant(project.store, f"releases/{first}/refuted", releases.signature_key(first))
    foreign = plant(
        project.store,
        f"cache/models/blobs/{name}",
        f"cache/sources/{name}.tar",
        "cache/objects/notes.txt",
        "cache/jit/1/code/kernel.cubin",
        "builds/nightly.json",
        "releases/notes.txt",
        "releases/v1.0/index.json",
        f"releases/{name}/index.json",
        f"releases/{name}/app.tar",
        f"releases/{first}/approval.pdf",
    )
    later(100)
    assert gc.collect(store, EVERYTHING, apply=True).releases == sorted(project.releases[:2])
    kept = [project.store / top for top in ("tags", "gc", f"releases/{project.releases[2]}")]
    assert {path for path in files(project) if not set(kept) & set(path.parents)} == foreign


def test_the_disk_cache_deletes_only_its_own_files(tmp_path, monkeypatch):
    monkeypatch.setenv("AOT_CACHE_SIZE", "100")
    folder, name = tmp_path / "shared/v1", "a" * 64
    foreign = plant(folder, "config.json", "libmodel.so", "model.jit", ".env", ".index.lock")
    plant(folder, f"{name}.so", f".{name}.so.lock", f".{name}.lock", f".{name[:16]}.part")
    assert DiskCache(folder.parent).write(f"{name}.json", bytes(100))
    assert set(folder.iterdir()) == {*foreign, folder / f"{name}.json"}


def test_an_image_does_not_replace_another_programs_index(project):
    (index,) = plant(project.root / "site", "index.json")
    with pytest.raises(aot.UsageError, match="contains other files"):
        export_image(open_store(project.store), "prod", str(index.parent))
    assert "started" in index.read_text()


def test_a_tag_that_cannot_be_read_stops_it(project, later):
    later(100)
    damage(project.store / "tags/prod/current")
    before = files(project)
    with pytest.raises(aot.IntegrityError, match="tags/prod/current"):
        gc.collect(open_store(project.store), EVERYTHING, apply=True)
    assert files(project) == before


def test_a_release_that_is_tagged_while_gc_runs_stays(project, later, monkeypatch):
    later(100)
    store, remove = open_store(project.store), gc._remove

    def tag_first(*args):
        promote(store, "rescued", project.releases[0])
        return remove(*args)

    monkeypatch.setattr(gc, "_remove", tag_first)
    assert gc.collect(store, EVERYTHING, apply=True).releases == [project.releases[1]]
    assert project.shifted("rescued") == 21


def test_a_build_waits_out_the_removal_of_its_release_and_writes_it_again(project):
    store, release = open_store(project.store), project.releases[2]
    claimed = claims.claimed_at(store, release)
    with claims.removal(store, release):
        build = threading.Thread(target=project.build)
        build.start()
        while claims.claimed_at(store, release) == claimed:
            time.sleep(0.01)
        build.join(1)
        assert build.is_alive()
        shutil.rmtree(project.store / "releases" / release)
    build.join()
    assert project.json("audit", "latest")["ok"]


@pytest.mark.parametrize("before", ["compile", "link", "publish"])
def test_a_build_survives_the_cache_being_emptied_under_it(project, monkeypatch, before):
    owner = make if before == "publish" else aot.builder.executor.BuildExecutor
    original, store = getattr(owner, before), open_store(project.store)

    def empty_first(*args):
        monkeypatch.setattr(owner, before, original)
        assert gc.collect(store, gc.Policy(cache_days=0), apply=True).cache_entries
        return original(*args)

    monkeypatch.setattr(owner, before, empty_first)
    project.edit("shift.yaml", "step: 5", "step: 6")
    assert counts(project.build()) == (2, 0)
    assert project.shifted() == 36


def test_a_killed_gc_delays_a_move_only_for_its_lease_and_the_move_says_so(
    project, monkeypatch, caplog
):
    store, release = open_store(project.store), project.releases[0]
    monkeypatch.setattr(claims, "_LEASE_SECONDS", 0.5)
    monkeypatch.setattr(claims, "_QUIET_SECONDS", 0)
    with monkeypatch.context() as patch:
        # The marker stays, and its clock is a day ahead.
        patch.setattr(store, "delete", lambda key: None)
        patch.setattr(time, "time", lambda real=time.time: real() + 86400)
        with claims.removal(store, release):
            pass
    assert promote(store, "again", release).release == release
    (message,) = caplog.messages
    assert f"waiting for `aot gc`, which is removing release {release[:12]}" in message


def test_the_marker_of_an_earlier_version_is_obeyed_for_its_ten_minutes(project):
    store, release, ends = open_store(project.store), project.releases[0], time.time() + 0.5
    checksummed.write(store, f"gc/removals/{release}", {"time": ends - 600})
    claims.claim(store, release)
    assert time.time() >= ends


def test_a_gc_that_stalled_past_its_lease_deletes_nothing_more(project, later, monkeypatch):
    later(100)
    store, release = open_store(project.store), project.releases[0]
    monkeypatch.setattr(claims, "_LEASE_SECONDS", 0)
    folder, delete = project.store / "releases" / release, store.delete
    index, before = (folder / "index.json").read_bytes(), set(folder.rglob("*"))

    def stall_while_a_build_publishes(key):
        delete(key)
        if key == f"releases/{release}/index.json":
            later(101)
            claims.claim(store, release)
            store.put(key, index)

    monkeypatch.setattr(store, "delete", stall_while_a_build_publishes)
    assert gc.collect(store, EVERYTHING, apply=True).releases == [project.releases[1]]
    assert set(folder.rglob("*")) == before


def test_releases_are_removed_from_a_server_that_answers_as_gcs_does(project, s3, monkeypatch):
    client, source = s3.client(), open_store(project.store)
    prefix = f"gcs-{os.urandom(8).hex()}"
    with FaultyProxy(s3.port, lambda *_: "gcs") as proxy:
        proxy.has = lambda path: (
            "Contents"
            in client.list_objects_v2(Bucket="kernels", Prefix=path.removeprefix("/kernels/"))
        )
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.port}")
        store = open_store(f"s3://kernels/{prefix}", create=True)
        keys = [entry.key for top in ("releases/", "tags/") for entry in source.scan(top)]
        store.each(lambda key: store.put(key, source.get(key)), keys)
        # A killed run has removed one index already.
        store.delete(f"releases/{project.releases[0]}/index.json")
        monkeypatch.setattr(gc, "_cutoff", lambda *_: time.time() + 86400)
        assert gc.collect(store, EVERYTHING, apply=True).releases == sorted(project.releases[:2])
        assert {e.key.split("/")[1] for e in store.scan("releases/")} == {project.releases[2]}

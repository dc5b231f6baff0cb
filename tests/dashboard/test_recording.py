"""What a build writes about itself for the dashboard."""

import json
import threading

import pytest
from projects import wait_for

from aot.builder import build_log
from aot.builder.result import BuildResult, VariantCompile
from aot.formats import checksummed
from aot.store import open_store
from aot.store.directory import DirectoryStore


def stored(store, result):
    return json.loads(store.get(f"builds/{result.id}.json"))


def test_saved_time_is_what_the_cached_objects_took(project, monkeypatch):
    store = open_store(project.store, create=True)
    cold = project.build(jobs=1)
    objects = [checksummed.read_cached(store, entry.key) for entry in store.scan("cache/objects/")]
    took = pytest.approx(sum(found.header["seconds"] for found in objects), abs=1e-6)
    assert (cold.saved_seconds, stored(store, cold)["compile_seconds"]) == (0, took)

    # The library is new, and two of its three objects are not.
    project.edit("shift.yaml", "float64]", "float64, int32]")
    partly = project.build(jobs=1)
    assert (partly.compiled, partly.saved_seconds) == (1, took)
    assert stored(store, partly)["reasons"] == {"the variant is new": 1}

    read, get = [], DirectoryStore.get
    monkeypatch.setattr(DirectoryStore, "get", lambda self, key: read.append(key) or get(self, key))
    warm = project.build(jobs=1)
    assert stored(store, warm)["saved_seconds"] - partly.compiles[0].seconds == took
    assert not [key for key in read if key.startswith("cache/objects/")]
    assert "aot-build-record" not in [thread.name for thread in threading.enumerate()]


def test_a_running_record_follows_progress_and_is_renewed_without_any(tmp_path, monkeypatch):
    monkeypatch.setattr(build_log, "_PROGRESS_SECONDS", 0.01)
    store, result = open_store(tmp_path), BuildResult("b", "", "latest", "", 1.0, variants=500)
    build_log.write_log(store, result, "running")
    assert stored(store, result)["cached"] is None
    monkeypatch.setattr(build_log, "HEARTBEAT_SECONDS", 0.05)
    with build_log.heartbeat(store, result):
        result.compiles += [
            VariantCompile("k", "host", {"n": n}, [], 1, None, None) for n in range(200)
        ]
        result.pending = 250
        wait_for(lambda: stored(store, result)["cached"] == 50)
        seen = stored(store, result)
        assert (seen["state"], seen["compiled"], len(seen["compiles"])) == ("running", 200, 100)
        wait_for(lambda: stored(store, result)["updated"] > seen["updated"])

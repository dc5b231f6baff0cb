"""`aot verify` and `aot tune` on a Hopper GPU, here and through a real worker."""

import json
import shutil
import sys

import pytest
from projects import ROOT, run
from services import Redis, Worker

from aot.loader import cuda
from aot.manifest import load


@pytest.fixture(scope="module", autouse=True)
def hopper(needs_gpu):
    if cuda.chip_of(0) != 90:
        pytest.skip("these releases are for sm_90")


def aot(*args, store, status=0):
    done = run([sys.executable, "-m", "aot", *args, "--store", store, "--json"])
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def assert_each_fault_fails_alone(report):
    found = {(r["arch"], r["labels"]["fault"]): r for r in report["results"]}
    expected = {
        ("sm_90a", "none"): ("verified", ""),
        ("sm_90a", "illegal"): ("failed", "the kernel faulted: CUDA_ERROR_ILLEGAL_ADDRESS"),
        ("sm_90a", "after_illegal"): ("verified", ""),
        ("sm_90a", "overrun"): ("failed", "0 bytes past the end of y"),
        ("sm_90a", "wrong"): ("failed", "and should be"),
        ("sm_90a", "stall"): ("failed", "the kernel hung"),
        ("sm_90a", "after_stall"): ("verified", ""),
        ("sm_90", "none"): ("failed", "and should be"),
        ("sm_100a", "none"): ("unverified", "runs sm_100a"),
    }
    assert {key: r["state"] for key, r in found.items()} == {k: v[0] for k, v in expected.items()}
    for key, (_, reason) in expected.items():
        assert reason in (found[key]["reason"] or "")


def test_every_example_verifies(store_with):
    report = aot("verify", "examples", "--arch", "sm_90a", "--fresh", store=store_with("examples"))
    points = [p for m in load([ROOT / "manifests"]) for p in m.points if p.variant.arch == "sm_90a"]
    assert report["verified"] == len(points) > 0
    assert all(r["device"].startswith("NVIDIA") and r["microseconds"] for r in report["results"])


def test_a_planted_fault_fails_alone(store_with):
    options = "verify", "planted", "--timeout", "3", "--fresh"
    assert_each_fault_fails_alone(aot(*options, store=store_with("planted"), status=1))


def test_a_worker_takes_verify_and_tune_jobs(store_with, tmp_path):
    pytest.importorskip("celery")
    store_with("planted")
    store = store_with("rmsnorm-candidates")
    shutil.copytree(ROOT / "manifests", tmp_path / "manifests")
    manifest = tmp_path / "manifests" / "rmsnorm.yaml"
    manifest.with_suffix(".tuning").unlink(missing_ok=True)
    redis = Redis(tmp_path / "redis")
    worker = Worker(tmp_path, "gpu", {"AOT_BROKER": redis.url, "AOT_STORE": store})
    try:
        redis.start()
        worker.start()
        worker.wait_ready()
        fleet = "--broker", redis.url
        options = "verify", "planted", "--timeout", "3", "--fresh"
        report = aot(*options, *fleet, store=store, status=1)
        assert_each_fault_fails_alone(report)
        assert report["workers"] == {"gpu": 8}

        options = "tune", manifest, "--from", "rmsnorm-candidates", "--arch", "sm_90a"
        first = aot(*options, *fleet, "--seed", "1", "--fresh", store=store)
        again = aot(*options, *fleet, "--seed", "1", store=store)
    finally:
        worker.stop()
        redis.stop()
    assert [(one["tuned"], one["cached"]) for one in (first, again)] == [(6, 0), (6, 6)]
    assert {result["worker"] for result in first["results"]} == {"gpu"}
    assert sum(bool(point.winner) for point in load([manifest])[0].points) == 6
    jobs = worker.events("job ended")
    assert {job["kind"] for job in jobs} == {"verify", "tune"}
    assert all(job["device"].startswith("NVIDIA") for job in jobs)

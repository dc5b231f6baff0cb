"""Known numbers of real builds, downloads, launches and misses, as each outlet shows them.

The tests share one fleet, and those at the end add to what it has done.
"""

import json
import os
import re
import subprocess
import sys
import time
from collections import Counter

import pytest
import redis
import yaml
from dashboards import NARROW, WIDE, comes, out_of_view, rows, serving, shown
from fleets import Fleet
from projects import MANIFEST, ROOT, wait_for
from services import Redis
from system_programs import need

from aot.fleet.broker import Broker, Worker
from aot.formats import checksummed
from aot.measure.jobs import Device
from aot.measure.results import Verdict, record_verdicts
from aot.metrics.connection import connect
from aot.metrics.counters import CompileCounts
from aot.metrics.report import ProcessReport, Request, write
from aot.store import open_store, releases

LABEL = "<img src=x onerror=alert(1)>"
LOG = "</pre><script>alert(2)</script>"
LOADER = """
import sys, numpy as np, aot, aot.metrics
launches, misses = map(int, sys.argv[1:])
shift = aot.open("prod").get("shift", note=%r)
for dtype in ["float32"] * launches + ["int32"] * misses:
    try:
        shift(np.ones(4, dtype), np.ones(4, dtype))
    except aot.NoVariantError:
        assert dtype == "int32"
aot.metrics.flush(60)
print("done", flush=True)
sys.stdin.read()
"""


def read_only(server):
    """The address of a user with the rights that the manual gives the dashboard."""
    (rights,) = re.findall(
        r"ACL SETUSER dashboard (.*)", (ROOT / "docs/guides/deploying.md").read_text()
    )
    with redis.Redis.from_url(server.url) as client:
        words = rights.replace("PASSWORD", "dummy-read-only").split()
        client.execute_command("ACL SETUSER", "dashboard", *words)
    return f"redis://dashboard:dummy-read-only@127.0.0.1:{server.port}/0"


def load(fleet, cache, launches, misses):
    env = {**fleet.s3.env("reader"), "AOT_STORE": fleet.store, "AOT_METRICS_URL": fleet.metrics.url}
    process = subprocess.Popen(
        [sys.executable, "-c", LOADER % LABEL, str(launches), str(misses)],
        env={**os.environ, **env, "AOT_CACHE_DIR": str(fleet.root / cache)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    assert process.stdout.readline() == "done\n"
    return process


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, s3_server):
    """Four builds of 2, 2, 3 and 3 variants, and four processes, of which the last still runs."""
    fleet = Fleet(tmp_path_factory.mktemp("fleet"), s3_server)
    fleet.metrics = Redis(fleet.root / "metrics")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in s3_server.env().items():
            patch.setenv(name, value)
        try:
            fleet.metrics.start()
            fleet.start(2)
            env = {
                "AOT_BROKER": read_only(fleet.redis),
                "AOT_METRICS_URL": read_only(fleet.metrics),
            }
            with serving(fleet.root, **env, **s3_server.env("reader"), AOT_STORE=fleet.store) as b:
                fleet.board = b
                work(fleet)
                yield fleet
        finally:
            fleet.close()
            fleet.metrics.stop()


def work(fleet):
    def build(status=0):
        return fleet.result(fleet.submit("--tag", "prod"), status)

    store = open_store(fleet.store)

    def seconds_in_cache():
        keys = [entry.key for entry in store.scan("cache/objects/")]
        return sum(checksummed.read_cached(store, key).header["seconds"] for key in keys)

    fleet.edit("shift.yaml", "{step: 1}", "{step: $note}")
    fleet.edit("shift.yaml", ", float64]", f"]\n  note: {{a: 1, {LABEL!r}: 2}}")
    fleet.builds = [build(), build()]
    # The second and third builds each find the first one's two objects.
    fleet.saved = 2 * seconds_in_cache()
    fleet.edit("shift.yaml", "{a: ", "{b: 3, a: ")
    fleet.builds.append(build())
    fleet.release = fleet.builds[-1]["release"]
    fleet.write("kernels/constants.py", f"raise ValueError({LOG!r})\n")
    fleet.builds.append(build(status=1))
    fleet.write("kernels/constants.py", "FACTOR = 2\n")

    for cache, launches, misses in [("one", 5, 2), ("one", 7, 0), ("one", 11, 1)]:
        load(fleet, cache, launches, misses).communicate()
    fleet.clients.append(load(fleet, "two", 14, 0))
    costs = {
        ("triton", "Fill"): CompileCounts(compiles=1, milliseconds_saved=1, milliseconds_spent=1)
    }
    late = [Request("0" * 64, "Fill", "", LOG)]
    drop_in = ProcessReport("drop-in", 1, costs=costs, requests=late)
    write(connect(fleet.metrics.url), drop_in)
    fleet.board.when("/builds", lambda answer: answer["states"]["failed"] == 1)
    fleet.board.when("/releases", lambda answer: answer["history"]["total"] == 2)


def test_the_api_gives_exactly_what_happened(fleet):
    overview = fleet.board.api("/overview")
    for name, hits, misses in [("build_cache", 4, 6), ("disk_cache", 2, 2), ("dispatch", 37, 3)]:
        rate = overview[name]
        assert (rate["hits"], rate["misses"], rate["rate"]) == (
            hits,
            misses,
            hits / (hits + misses),
        )
        assert [sum(s[key] for s in rate["steps"]) for key in ("hits", "misses")] == [hits, misses]
    assert overview["builds"]["saved_seconds"] == pytest.approx(fleet.saved, abs=1e-6)
    assert sum(step["seconds"] for step in overview["saved"]) == pytest.approx(fleet.saved)
    assert (overview["fetches"]["count"], overview["fetches"]["mean_seconds"] > 0) == (2, True)
    assert not any(one["problem"] or one["skipped"] for one in overview["sources"].values())

    builds = fleet.board.api("/builds")
    listed = [(b["id"], b["cached"], b["compiled"], b["failed"]) for b in builds["builds"]["rows"]]
    counts = [(0, 2, 0), (2, 0, 0), (2, 1, 0), (0, 0, 3)]
    assert listed[::-1] == [(b["id"], *c) for b, c in zip(fleet.builds, counts, strict=True)]
    assert {row["reason"]: row["variants"] for row in builds["reasons"]} == {
        "source kernels/constants.py changed": 3,
        "the kernel is new": 2,
        "the variant is new": 1,
    }
    took = [item["seconds"] for build in fleet.builds[:3] for item in build["compiles"]]
    assert [row["variant"]["seconds"] for row in builds["slowest"]] == sorted(took, reverse=True)
    assert [(w["name"], w["slots"]) for w in builds["fleet"]["workers"]] == [("w0", 1), ("w1", 1)]

    (running,) = fleet.board.api("/releases")["running"]
    assert [running[k] for k in ("release", "processes", "tags")] == [fleet.release, 1, ["prod"]]
    variants = fleet.board.api("/releases/prod")["variants"]["rows"]
    assert [row["launches"] for row in variants] == [37, 0, 0]
    (miss,) = fleet.board.api("/misses")["misses"]["rows"]
    assert (miss["kernel"], miss["count"], miss["fields"]) == ("shift", 3, ["x.dtype", "y.dtype"])


def test_prometheus_is_given_exactly_what_happened(fleet):
    samples = fleet.board.samples()
    expected = {
        "aot_launches_total": 37,
        "aot_jit_requests_total nvcc direct_hits": 0,
        "aot_misses_total": 3,
        "aot_fetch_seconds_count": 2,
        "aot_disk_cache_hits_total": 2,
        "aot_downloads_total": 2,
        "aot_workers": 2,
        "aot_kernel_launches_total shift": 37,
        "aot_kernel_misses_total shift": 3,
        f"aot_processes {fleet.release[:12]}": 1,
    }
    for builds, variants, saved in [
        ("aot_builds_total", "aot_build_variants_total", "aot_compile_saved_seconds_total"),
        ("aot_stored_builds", "aot_stored_variants", "aot_stored_saved_seconds"),
    ]:
        expected |= {f"{builds} succeeded": 3, f"{builds} failed": 1, saved: fleet.saved}
        expected |= {f"{variants} cached": 4, f"{variants} compiled": 3, f"{variants} failed": 3}
    assert {name: samples[name] for name in expected} == pytest.approx(expected)
    assert all(name.startswith("aot_") for name in samples)


@pytest.mark.full
def test_promtool_accepts_the_metrics(fleet):
    command = [need("promtool"), "check", "metrics"]
    done = subprocess.run(command, input=fleet.board.text("/metrics"), text=True)
    assert done.returncode == 0


def grafana_queries():
    panels = json.loads((ROOT / "deploy" / "monitoring" / "grafana.json").read_text())["panels"]
    return [re.sub(r"\$__\w+", "5m", one["expr"]) for p in panels for one in p["targets"]]


def test_grafana_and_the_alerts_ask_only_for_metrics_and_labels_that_exist(fleet):
    folder, text = ROOT / "deploy" / "monitoring", fleet.board.text("/metrics")
    (group,) = yaml.safe_load((folder / "alerts.yaml").read_text())["groups"]
    exported = set(re.findall(r"^(?:# TYPE )?(aot_\w+)", text, re.M))
    for query in [*grafana_queries(), *(rule["expr"] for rule in group["rules"])]:
        names = set(re.findall(r"\baot_\w+", query))
        assert set() < names <= exported, query
        for name, selector in re.findall(r"(aot_\w+)\{(.*?)\}", query):
            assert re.search(rf"\n{name}{{.*{selector}", text), query
        for labels in re.findall(r"(?:by|without) \(([\w, ]+)\)", query):
            for label in labels.split(", "):
                assert any(re.search(rf"\n{name}{{.*\b{label}=", text) for name in names), query


@pytest.mark.full
def test_promtool_accepts_grafanas_queries(tmp_path):
    rules = [{"record": f"panel_{n}", "expr": one} for n, one in enumerate(grafana_queries())]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "g", "rules": rules}]}))
    subprocess.run([need("promtool"), "check", "rules", tmp_path / "rules.yaml"], check=True)


def test_the_pages_show_exactly_what_happened(fleet, page):
    page.goto(fleet.board.url)
    assert "40% 4 of 10 variants" in shown(page, "#build-cache")
    assert "50% 2 of 4 libraries" in shown(page, "#disk-cache")
    assert "92.5% 37 of 40 calls" in shown(page, "#dispatch")
    value, unit = shown(page, "#saved .figure").split()[:2]
    assert float(value) / {"s": 1, "ms": 1000}[unit] == pytest.approx(fleet.saved, abs=0.051)
    assert "mean of 2 downloads" in shown(page, "#latency")
    assert page.locator(".plot").count() == 6
    assert "The last build failed" in shown(page, "#attention")
    assert "In shift.yaml, add int32 to matrix.dtype" in shown(page, "#next")

    page.get_by_role("link", name="See what to build").click()
    assert "3 calls" in shown(page, "#misses li.card")
    assert "x.dtype is int32, and this variant needs float32" in shown(page, ".miss")
    assert yaml.safe_load(page.inner_text(".patch pre"))["matrix"]["dtype"] == ["float32", "int32"]

    page.get_by_role("link", name="Builds").click()
    counts = [re.search(r"\d / \d \d \d", row)[0] for row in rows(page, "#builds")]
    assert counts == ["0 / 3 0 3", "2 / 3 1 0", "2 / 2 0 0", "0 / 2 2 0"]
    assert rows(page, "#workers") == ["w0 1 compile slot", "w1 1 compile slot"]
    assert rows(page, "#reasons")[0] == "source kernels/constants.py changed 3"

    page.get_by_role("link", name="Releases").click()
    assert (
        shown(page, "#running li") == f"{fleet.release[:12]} prod 1 process Opened as prod, on host"
    )
    assert len(rows(page, "#moves")) == 2
    page.locator("#current").get_by_role("link", name=fleet.release[:12], exact=True).click()
    assert rows(page, "#kernels") == ["shift 3 variants 37 launches, 2 unused"]
    page.get_by_role("link", name="Never launched").click()
    assert [re.search(r"note=(\w)", row)[1] for row in rows(page, "#variants")] == ["b", "a"]


def paths(fleet):
    builds = [f"/builds/{fleet.builds[n]['id']}" for n in (0, 3)]
    compared = f"/compare/{fleet.builds[0]['release']}/prod"
    return ["/", "/builds", *builds, "/releases", "/releases/prod", compared, "/misses", "/jit"]


def test_markup_in_a_label_or_a_log_is_text_and_no_page_is_wider_than_the_screen(fleet, page):
    found = Counter()
    for path in paths(fleet):
        page.goto(fleet.board.url + path)
        found.update(text for text in (LABEL, LOG) if text in page.inner_text("main"))
        assert page.locator("main img, main script").count() == 0
        for size in (NARROW, WIDE):
            page.set_viewport_size(size)
            assert page.evaluate("document.documentElement.scrollWidth") == size["width"], path
            assert out_of_view(page) == [], path
    assert found == {LABEL: 6, LOG: 4}


def test_no_answer_holds_a_credential(fleet):
    pages = paths(fleet)
    answers = [*pages, "/api/overview", *(f"/api{path}" for path in pages[1:]), "/metrics"]
    text = "".join(map(fleet.board.text, answers)) + fleet.board.log.read_text()
    for secret in ("dummy-read", fleet.redis.password, *fleet.s3.secrets.values()):
        assert secret not in text


def test_a_charts_values_can_be_read_by_keyboard_by_pointer_and_as_a_table(fleet, page):
    page.goto(f"{fleet.board.url}/?live=off&window=30d")
    chart = page.locator("#dispatch .chart")
    chart.get_by_text("Values").click()
    table = [row.replace("\t", "\n") for row in chart.locator("tr").all_inner_texts()]
    assert sum(int(re.search(r": (\d+) of", row)[1]) for row in table) == 37
    chart.locator(".plot").focus()
    page.keyboard.press("Home")
    assert chart.locator(".tip").inner_text() == table[0]
    page.keyboard.press("Escape")
    assert chart.locator(".tip").inner_text() == ""
    chart.locator(".plot").hover()
    assert chart.locator(".tip").inner_text() == table[0]


def test_a_release_shows_each_variants_state_as_soon_as_it_is_recorded(fleet, page):
    assert fleet.board.api("/releases/prod")["totals"]["unverified"] == 3
    store = open_store(fleet.store)
    library = releases.read_index(store, fleet.release).kernels["shift"].libraries["host"]
    verdicts = [
        Verdict("failed", f"y[3] is 7 {LOG}", "Model A"),
        Verdict("unverified", "no reference"),
        Verdict("verified", None, "Model B", 3, 12.5, {"n": 64}),
    ]
    record_verdicts(store, fleet.release, library, 0, verdicts)
    page.goto(f"{fleet.board.url}/releases/prod")
    failed, verified, unverified = rows(page, "#variants")
    assert "failed on Model A" in failed
    assert "verified on Model B 12.5 µs n=64 37" in verified
    assert "unverified" in unverified
    page.get_by_role("link", name="Failed", exact=True).click()
    page.get_by_text("Why").click()
    assert shown(page, "#variants pre") == f"y[3] is 7 {LOG}"


def test_gpu_workers_show_with_their_queues_and_so_does_a_queue_with_no_worker(fleet, page):
    broker = Broker(fleet.redis.url)
    node = Worker("node", "x86_64", [Device("H200", 90)] * 2)
    broker.redis.rpush("aot.measure.x86_64.sm_100a:1", "a", "b")
    broker.redis.rpush("aot.measure.x86_64.sm_100a", "c")

    def announced():
        broker.announce("node", node)
        page.goto(f"{fleet.board.url}/builds?live=off")
        return "node H200 H200" in rows(page, "#workers")

    wait_for(announced)
    queues = {"aot.measure.x86_64.sm_90a 1 0", "aot.measure.x86_64.sm_100a 0 3"}
    assert queues < set(rows(page, "#queues"))
    assert "No worker takes the queue aot.measure.x86_64.sm_100a" in fleet.board.text("/")


def test_malformed_records_in_redis_are_skipped_and_counted(fleet, page):
    with redis.Redis.from_url(fleet.metrics.url) as client:
        prefix = "aot:metrics:1:default:"
        client.zadd(f"{prefix}misses", {"one": time.time(), "two": time.time()})
        client.hset(f"{prefix}pattern:one", mapping={"pattern": "{", "count": 9})
        client.set(f"{prefix}pattern:two", "no hash")
    page.goto(f"{fleet.board.url}/misses")
    assert "2 records skipped" in shown(page, ".notice")
    assert page.locator("#misses li.card").count() == 1
    assert fleet.board.samples()["aot_skipped_records metrics"] == 2


def test_a_build_that_verifying_stopped_leads_to_the_variants_that_failed(fleet, page):
    fleet.write("references.py", "def shift(x):\n    return 2 * x + 1\n")
    fleet.append("shift.yaml", "reference: references.py:shift\n")
    report = fleet.result(fleet.submit("--verify"), status=1)
    page.goto(f"{fleet.board.url}/builds/{report['id']}")
    assert shown(page, "#verification") == "Verifying found 1 verified 2 failed"
    assert "2 of 3 variants did not pass" in shown(page, "#logs")
    page.get_by_role("link", name="1 verified").click()
    (row,) = rows(page, "#variants")
    assert re.search(r"note=a .* verified on CPU .* [\d.]+ [µm]s", row)


def test_an_open_page_follows_a_build_and_a_killed_build_is_lost(fleet, page):
    fleet.write("shift.yaml", MANIFEST)
    fleet.stage(3, hold=[2])
    # On a worker with one slot, the held compile could keep another from ever starting.
    for worker in fleet.workers:
        worker.stop()
    fleet.add_worker("--jobs", 3).wait_ready()
    page.goto(f"{fleet.board.url}/builds")
    assert "No build is running" in shown(page, "#running")
    client = fleet.submit()
    comes(page, "#running", "0 cached 2 compiled 0 failed 1 to go")
    assert "waiting" not in shown(page, "#running")

    # Instead of waiting for the dead worker's announcement to expire.
    fleet.workers[-1].stop()
    broker = Broker(fleet.redis.url)
    broker.redis.delete(*broker.redis.keys("aot:*:worker:*"))
    comes(page, "#running", "waiting for a worker")
    assert "A build is waiting for a worker with toolchain" in fleet.board.text("/")
    assert fleet.board.samples()["aot_waiting_builds"] == 1
    page.get_by_role("link", name="Open the build").click()
    assert "This build is waiting for a worker" in shown(page, "#attention")
    page.go_back()

    client.kill()
    client.wait()
    store, (build,) = open_store(fleet.store), fleet.board.api("/builds")["running"]
    record = json.loads(store.get(key := f"builds/{build['id']}.json"))
    # Instead of waiting out its minute of silence.
    store.put(key, json.dumps({**record, "updated": record["updated"] - 58}).encode())
    comes(page, "#builds tbody tr", "lost")
    assert "No build is running" in shown(page, "#running")
    assert fleet.board.api("/overview")["build_cache"]["misses"] == 6
    fleet.let_go()

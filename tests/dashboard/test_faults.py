"""Bad requests, damaged records and services that are away."""

import json
import os
import shutil
import signal
import sys
import threading

import pytest
from dashboards import plant, serving
from projects import ROOT, damage, run, wait_for
from services import Redis

from aot.builder.result import VariantCompile
from aot.cli import main
from aot.dashboard import store_poller
from aot.dashboard.app import create_app
from aot.dashboard.backends import Backends, View
from aot.errors import StoreError
from aot.metrics.calls import Pattern
from aot.metrics.connection import connect
from aot.metrics.report import Activity, ProcessReport, write
from aot.store import open_store

PAGES = ["/", "/builds", "/releases", "/misses", "/jit", "/metrics"]
ODD_VALUES = [None, True, -1, 1e300, float("nan"), "", "\ud800", "a/b", [], [1], {}, {"a": []}]


@pytest.fixture
def store(tmp_path):
    return open_store(shutil.copytree(ROOT / "tests/formats/1", tmp_path / "store"))


@pytest.fixture
def client_of(monkeypatch):
    """The application in this process, polling fast, once it has read the store."""
    monkeypatch.setattr(store_poller, "_POLL_SECONDS", 0.1)
    opened = []

    def make(store, broker=None, metrics=None):
        opened.append(Backends(store, broker, metrics))
        wait_for(lambda: not View(opened[-1]).health["store"].loading)
        return create_app(opened[-1], None).test_client()

    yield make
    for sources in opened:
        sources.close()


def test_it_listens_on_loopback_only_reads_and_answers_only_to_its_own_names(store, tmp_path):
    def files():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "store").rglob("*")}

    before = files()
    with serving(tmp_path, "--store", store.url, "--allow-host", "Proxy.test", "--json") as board:
        assert board.url.startswith("http://127.0.0.1:")
        for host, status in [("localhost:1", 200), ("[::1]:1", 200), ("proxy.test", 200)]:
            assert board.ask("/api/builds", Host=host)[0] == status
        for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test:80", ""):
            assert {board.ask(path, Host=host)[0] for path in [*PAGES, "/nothing"]} == {403}
        assert {board.ask("/builds", method)[0] for method in ("POST", "PUT", "DELETE")} == {405}
        for path in [*PAGES, "/releases/prod", "/nothing"]:
            policy = board.ask(path)[2]["Content-Security-Policy"]
            assert policy.startswith("default-src 'none'")
            assert "unsafe" not in policy

        port = board.url.rpartition(":")[2]
        second = run([sys.executable, "-m", "aot", "dashboard", "--port", port], cwd=tmp_path)
        assert (second.returncode, "Choose another --port" in second.stderr) == (1, True)
    assert json.loads(board.log.read_text().partition("\n")[2]) == {"url": f"{board.url}/"}
    assert files() == before


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ("--port=70000", "is not a valid port"),
        ("--prefix=/a b", "cannot be a prefix"),
        ("--broker=amqp://:dummy-password@127.0.0.1", "not a Redis URL"),
        ("--metrics-url=redis://:dummy/password@127.0.0.1", "not a Redis address"),
    ],
)
def test_a_bad_option_is_refused_with_advice(tmp_path, capsys, option, advice):
    status = main(["dashboard", "--port=0", f"--store={tmp_path}", option])
    errors = capsys.readouterr().err
    assert (status, advice in errors, "dummy" in errors) == (2, True, False)


def test_a_bad_address_gets_a_status_and_advice_as_a_page_and_as_json(store, client_of):
    client = client_of(store)
    for path, status, advice in [
        ("/builds?window=2y", 400, "Choose from: 1h"),
        ("/builds?page=0", 400, "number from 1"),
        ("/builds?theme=<b>", 400, "Choose from: light"),
        ("/builds/absent", 404, "no build absent"),
        ("/builds/.hidden", 404, "no build .hidden"),
        ("/builds/" + "x" * 300, 404, "no build xxx"),
        ("/releases/prd", 404, "Did you mean"),
        ("/releases/a b", 400, "cannot be a tag"),
        (f"/releases/{'0' * 64}", 404, "no release"),
        ("/compare/prod/prd", 404, "Did you mean"),
        (f"/compare/{'0' * 64}/prod", 404, "no release"),
        ("/jit?late_page=x", 400, "number from 1"),
        ("/nothing", 404, "no such page"),
    ]:
        page, api = client.get(path), client.get(f"/api{path}")
        assert (page.status_code, api.status_code) == (status, status), path
        assert advice in page.text
        assert advice in api.json["error"]
        assert "<b>" not in page.text
    # Flask's own names for parts of an address are not taken from it.
    assert client.get("/builds?_external=1&_scheme=x&endpoint=y&name=z").status_code == 200


def test_any_odd_field_of_a_record_either_shows_or_is_skipped_and_counted(tmp_path, client_of):
    store = open_store(tmp_path)
    plant(store, "good", compiles=[VariantCompile("k", "host", {"n": 1}, ["why"], 1, "log", "w")])
    good, names = json.loads(store.get("builds/good.json")), []
    changes = [{key: value} for key in [*good, "verification"] for value in ODD_VALUES]
    item = good["compiles"][0]
    changes += [{"compiles": [{**item, key: value}]} for key in item for value in ODD_VALUES]
    for number, change in enumerate(changes):
        names.append(f"b{number}")
        record = json.dumps({**good, "id": names[-1], **change})
        (tmp_path / "builds" / f"{names[-1]}.json").write_text(record)
    for number, text in enumerate(["", "{", "[]", "null", "[" * 10**5, '{"format": 2}']):
        names.append(f"c{number}")
        (tmp_path / "builds" / f"{names[-1]}.json").write_text(text)

    client = client_of(store)
    statuses = [client.get(f"/builds/{name}").status_code for name in names]
    assert set(statuses) == {200, 502}
    listed = client.get("/api/builds").json
    assert listed["sources"]["store"]["skipped"] == statuses.count(502)
    assert listed["builds"]["total"] == statuses.count(200) + 1
    assert f"{statuses.count(502)} records skipped" in client.get("/").text
    more = [f"/builds?page={number + 1}" for number in range(listed["builds"]["pages"])]
    assert {client.get(path).status_code for path in [*PAGES, *more]} == {200}
    assert "NaN" not in client.get("/api/overview").text


def test_damage_to_a_tag_or_a_release_costs_only_that_part(store, tmp_path, client_of):
    damage(min((tmp_path / "store/tags/prod/history").iterdir()))
    (recipes,) = (tmp_path / "store").glob("releases/*/recipes/*")
    whole = recipes.read_bytes()
    damage(recipes)
    client = client_of(store)
    listed = client.get("/api/releases").json
    assert (listed["sources"]["store"]["skipped"], listed["history"]["total"]) == (1, 2)
    assert "Some variants cannot be listed" in client.get("/releases/prod").text
    recipes.write_bytes(whole)
    assert client.get("/api/releases/prod").json["variants"]["total"] == 2


def test_counters_never_fall_when_records_are_removed_or_the_store_is_away(tmp_path, client_of):
    store = open_store(tmp_path / "store", create=True)
    plant(store, "before", age=100)
    client = client_of(store)

    def exports(*lines):
        wait_for(lambda: set(lines) <= set(client.get("/metrics").text.splitlines()))

    counted = 'aot_builds_total{state="succeeded"} 1.0', "aot_compile_saved_seconds_total 2.0"
    plant(store, "since", "running")
    exports('aot_stored_builds{state="running"} 1.0', "aot_compile_saved_seconds_total 0.0")
    plant(store, "since")
    exports(*counted, 'aot_stored_builds{state="succeeded"} 2.0')

    (tmp_path / "store").rename(tmp_path / "away")
    exports(*counted, 'aot_source_up{source="store"} 0.0')
    assert "aot_stored" not in client.get("/metrics").text
    assert "The store cannot be read" in client.get("/").text
    (tmp_path / "away").rename(tmp_path / "store")
    for name in ("before", "since"):
        store.delete(f"builds/{name}.json")
    exports(*counted, 'aot_stored_builds{state="succeeded"} 0.0')


def test_a_small_store_is_checked_for_each_request(tmp_path, client_of, monkeypatch):
    monkeypatch.setattr(store_poller, "_POLL_SECONDS", 3600)
    monkeypatch.setattr(store_poller, "_FRESH_WAIT_SECONDS", 120)
    store = open_store(tmp_path)
    client = client_of(store)
    for variants in (1, 2):
        plant(store, "one", variants=variants, started=5.0, updated=5.0)
        # As S3 lists two writes of one size within a second.
        os.utime(tmp_path / "builds/one.json", (2**32, 2**32))
        assert client.get("/api/builds").json["builds"]["rows"][0]["variants"] == variants


def test_a_record_that_may_not_be_read_is_skipped_unless_all_are(tmp_path, client_of, monkeypatch):
    store, refused = open_store(tmp_path), {"builds/a.json", "builds/b.json"}
    for name in "ab":
        plant(store, name)

    def get(key, read=store.get):
        if key in refused:
            raise StoreError("refused")
        return read(key)

    monkeypatch.setattr(store, "get", get)
    client = client_of(store)

    def state():
        answer = client.get("/api/builds").json
        total, source = answer["builds"] and answer["builds"]["total"], answer["sources"]["store"]
        return total, source["skipped"], source["problem"]

    for expected in [(None, 0, "refused"), (1, 1, None), (2, 0, None)]:
        wait_for(lambda expected=expected: state() == expected)
        refused.discard(min(refused, default=None))


def test_a_record_that_lacks_the_newer_fields_has_a_page(store, client_of):
    client = client_of(store)
    (build,) = client.get("/api/builds").json["builds"]["rows"]
    assert (build["saved_seconds"], build["compile_seconds"]) == (None, 0.103 + 0.089)
    assert client.get(f"/api/builds/{build['id']}").json["verification"] is None
    assert client.get(f"/builds/{build['id']}").status_code == 200


def test_a_silent_build_is_lost_but_the_first_versions_are_given_hours(store, client_of):
    (key,) = (entry.key for entry in store.scan("builds/"))
    plant(store, "silent", "running", updated=1.0)
    plant(store, "now", "running")
    old, now = json.loads(store.get(key)), json.loads(store.get("builds/now.json"))["started"]
    for name, hours in [("slow", 1), ("dead", 7)]:
        record = {**old, "id": name, "state": "running", "started": now - 3600 * hours}
        store.put(f"builds/{name}.json", json.dumps({**record, "cached": None}).encode())
    store.delete(key)
    listed = client_of(store).get("/api/builds").json["builds"]["rows"]
    states = {build["id"]: build["state"] for build in listed}
    assert states == {"silent": "lost", "now": "running", "slow": "running", "dead": "lost"}


def test_a_redis_that_refuses_hangs_or_is_down_costs_only_its_own_panels(
    store, tmp_path, client_of
):
    server = Redis(tmp_path / "redis")
    server.start()
    try:
        wrong = server.url.replace(server.password, "another-password")
        refused, client = client_of(store, wrong, wrong), client_of(store, server.url, server.url)
        assert "refused the password" in refused.get("/builds").text
        assert "another-password" not in "".join(refused.get(path).text for path in PAGES)

        def up():
            samples = client.get("/metrics").text
            return [f'aot_source_up{{source="{n}"}} 1' in samples for n in ("metrics", "broker")]

        assert up() == [True, True]
        server.stop()
        assert up() == [False, False]
        assert "aot_launches_total" not in client.get("/metrics").text
        server.start()
        wait_for(lambda: all(up()))

        server.process.send_signal(signal.SIGSTOP)
        for path in [*PAGES[:-1], "/releases/prod"]:
            page = client.get(path)
            assert (page.status_code, "cannot be read" in page.text) == (200, True)
            assert server.password not in page.text
        assert client.get("/api/builds").json["builds"]["total"] == 1
        assert client.get("/api/releases/prod").json["totals"]["unlaunched"] is None
    finally:
        server.stop()


def test_a_long_ranking_of_misses_comes_in_pages_and_keeps_up(store, tmp_path, client_of):
    server = Redis(tmp_path / "redis")
    server.start()
    try:
        connection, client = connect(server.url), client_of(store, None, server.url)

        def report(sequence, counts):
            # Of a release that the store lacks, so with no suggestion.
            misses = [Activity(Pattern("0" * 64, f"k{n}", None, {}), count) for n, count in counts]
            write(connection, ProcessReport("process", sequence, activity=misses))

        def kernels(query):
            return [m["kernel"] for m in client.get(f"/api/misses?{query}").json["misses"]["rows"]]

        report(1, [(n, 100 - n) for n in range(60)])
        assert kernels("page=3") == [f"k{n}" for n in range(50, 60)]
        assert kernels("kernel=k7") == ["k7"]
        assert "Its release cannot be read" in client.get("/misses").text
        report(2, [(59, 1000)])
        wait_for(lambda: kernels("page=1")[0] == "k59", seconds=25)
    finally:
        server.stop()


def test_a_store_that_hangs_shows_its_age_and_then_counts_as_away(store, client_of, monkeypatch):
    hung, scan = threading.Event(), store.scan

    def scan_unless_hung(prefix):
        wait_for(lambda: not hung.is_set())
        return scan(prefix)

    monkeypatch.setattr(store, "scan", scan_unless_hung)
    client = client_of(store)
    hung.set()
    try:
        wait_for(lambda: client.get("/api/builds").json["sources"]["store"]["age"] > 1)
        monkeypatch.setattr(store_poller, "_SILENCE_SECONDS", 1)
        answer = client.get("/api/builds").json
        assert (
            answer["builds"] is None and "has not answered" in answer["sources"]["store"]["problem"]
        )
    finally:
        hung.clear()
    wait_for(lambda: client.get("/api/builds").json["builds"])

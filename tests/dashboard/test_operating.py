"""An operator's day, in a browser behind nginx: misses get fixed, tags move and services fail.

The tests share one store, and each goes on from where the one before has left it.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import pytest
import yaml
from cache.machines import Site
from dashboards import NARROW, Proxy, comes, goes, out_of_view, plant, rows, serving, shown
from projects import ROOT, Project, damage
from services import Redis

from aot.builder.result import VariantCompile
from aot.cli import main
from aot.metrics.calls import Pattern
from aot.metrics.connection import connect
from aot.metrics.counters import CompileCounts
from aot.metrics.report import Activity, ProcessReport, write
from aot.releases.promote import promote, roll_back
from aot.store import open_store, tags

# For each line of sizes, it opens `prod` and prints what a call of each size gives.
SERVER = """
import sys, numpy as np, aot, aot.metrics
for line in sys.stdin:
    shift, results = aot.open("prod")["shift"], []
    for hidden in map(int, line.split()):
        y = np.zeros((3, hidden), np.float32)
        try:
            shift(y + 10, y)
        except aot.NoVariantError:
            pass
        results.append(int(y[2, 0]))
    assert aot.metrics.flush(60)
    print(results, flush=True)
"""
# What a page may say only if it has read the store.
CLAIMS = ["no tag", "No tags", "No moves", "No build", "Nothing was compiled", "Name the store"]


class Production(Project):
    def start(self, stack):
        self.redis = Redis(self.root / "redis", aof=True)
        stack.callback(self.redis.stop)
        self.redis.start()
        self.env = {"AOT_STORE": str(self.store), "AOT_METRICS_URL": self.redis.url}
        self.opened = open_store(self.store, create=True)
        self.board = stack.enter_context(serving(self.root, "--prefix", "/aot", **self.env))
        self.proxy = Proxy(self.root / "proxy", self.board)
        stack.callback(self.proxy.stop)
        self.proxy.start()
        self.url = self.proxy.url
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        env = {**os.environ, **self.env, "AOT_CACHE_DIR": str(self.cache)}
        command = [sys.executable, "-c", SERVER]
        self.server = stack.enter_context(subprocess.Popen(command, env=env, **pipes))

    def call(self, *sizes):
        print(*sizes, file=self.server.stdin, flush=True)
        return json.loads(self.server.stdout.readline())

    def publish(self):
        self.releases.append(self.build(jobs=1, tag="prod").release)

    @contextmanager
    def store_away(self):
        away = self.store.rename(self.root / "away")
        try:
            yield
        finally:
            away.rename(self.store)
            self.board.when("/releases", lambda answer: not answer["sources"]["store"]["problem"])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Production(tmp_path_factory.mktemp("operating"))
    site.edit("shift.yaml", "[n]", "[m, $hidden]")
    site.edit("shift.yaml", ", float64]", "]\n  hidden: [8, 16]")
    site.edit("kernels/shift.py", "y[i] = x[i]", "y[i, 0] = x[i, 0]")
    with ExitStack() as stack:
        site.start(stack)
        site.releases = []
        site.publish()
        assert site.call(8, 64, 64, 64, 128, 128, 256) == [21, 0, 0, 0, 0, 0, 0]
        yield site


def cards(page):
    return [" ".join(text.split()) for text in page.locator("#misses .heading").all_inner_texts()]


def forgive_statuses(page, *statuses):
    """Chromium logs each answer that has an error's status."""
    page.close()
    page.errors[:] = [e for e in page.errors if not any(f"of {s} " in str(e) for s in statuses)]


def test_a_miss_shows_as_served_once_its_tag_serves_it_and_one_patch_serves_the_rest(site, page):
    page.goto(f"{site.url}/misses")
    assert "3 kinds of call" in shown(page, "#totals") and "served by" not in shown(page, "main")
    (patch,) = page.locator("main pre").all_inner_texts()
    assert patch == "matrix:\n  dtype: [float32]\n  hidden: [8, 16, 64, 128, 256]"

    site.edit("shift.yaml", "[8, 16]", "[8, 16, 64]")
    site.publish()
    comes(page, "#misses li.card:last-child", "served by prod 3 calls")
    assert ["served by" in card for card in cards(page)] == [False, False, True]
    assert "add 64" not in site.board.text("/") and "add 128" in site.board.text("/")

    # As the caption says: each top-level key replaces the manifest's own.
    manifest = site.folder / "shift.yaml"
    patched = yaml.safe_load(manifest.read_text()) | yaml.safe_load(page.inner_text(".patch pre"))
    manifest.write_text(yaml.safe_dump(patched, sort_keys=False))
    site.publish()
    assert site.call(8, 16, 64, 128, 256) == [21] * 5
    comes(page, "#totals", "3 are served by now")
    assert page.locator(".patch").count() == 0
    page.get_by_role("link", name="Overview").click()
    assert "6 calls found no variant in the last 24 hours, and newer" in shown(page, "#attention")
    assert "No variant to build" in shown(page, "#next")


def test_the_counts_of_misses_follow_the_kernel_that_filters_them(site, page):
    other = Activity(Pattern(site.releases[0], "other", None, {}, fields=["kernel"]), 1000)
    write(connect(site.redis.url), ProcessReport("other", 1, activity=[other]))
    for query, text in [("", "4 kinds .* 1,006 calls"), ("shift", "3 kinds .* up to 6 calls")]:
        page.goto(f"{site.url}/misses?kernel={query}")
        assert re.match(text, shown(page, "#totals"))
    page.goto(f"{site.url}/misses?kernel=absent")
    assert "No misses of this kernel" in shown(page, "#misses")


def test_each_move_of_a_tag_leads_to_a_comparison_with_the_inputs_that_changed(site, page):
    site.edit("shift.yaml", "  - 8\n  - 16\n  - 64\n  - 128\n", "")
    site.edit("shift.yaml", "step: 1", "step: 5")
    site.append("kernels/constants.py", "# A comment.\n")
    site.publish()
    page.goto(f"{site.url}/releases")
    comes(page, "#moves tbody tr", site.releases[-1][:12])
    links = page.locator("#moves").get_by_text("Compare")
    moves = [f"{site.url}/compare/{old}/{new}" for old, new in pairwise(site.releases)]
    assert links.evaluate_all("links => links.map(link => link.href)") == moves[::-1]

    links.first.click()
    assert "Added 0 Removed 4 Changed 1 Libraries that differ 1" in shown(page, "#summary")
    inputs = ["value step changed from 1 to 5", "source kernels/constants.py changed"]
    assert rows(page, "#inputs") == [f"{one} shift 1" for one in inputs]
    assert f"hidden=256 changed {'; '.join(inputs)}" in rows(page, "#changes")[-1]
    page.get_by_role("link", name="Swap the sides").click()
    assert "Added 4 Removed 0 Changed 1" in shown(page, "#summary")

    answer = site.board.api(f"/compare/{site.releases[2][:12]}/prod")
    assert [answer[key] for key in ("old", "new", "new_tags")] == [*site.releases[2:], ["prod"]]
    assert answer["changes"]["rows"][-1]["why"] == inputs
    assert "Both sides are the same release" in site.board.text("/compare/prod/prod")


def test_a_process_that_serves_a_release_after_its_rollback_shows(site, page):
    page.goto(f"{site.url}/releases")
    assert "1 process has not followed" in shown(page, "#running")
    assert site.call(256) == [25]
    assert site.board.samples()["aot_rolled_back_processes"] == 0

    roll_back(site.opened, "prod")
    notice = "1 process still serves a release that was rolled back"
    comes(page, "#attention", notice)
    assert f"{site.releases[3][:12]} no tag rolled back 1 process" in shown(page, "#running")
    assert all(notice in site.board.text(path) for path in ("/", f"/releases/{site.releases[3]}"))
    assert notice not in site.board.text("/releases/prod")
    assert site.board.samples()["aot_rolled_back_processes"] == 1
    promote(site.opened, "prod", site.releases[3])
    goes(page, "#attention .bad")


def test_an_update_keeps_focus_selection_scrolling_and_open_parts_and_shows_an_outage(site, page):
    def fail(*numbers):
        log = "a long line " * 40
        compiles = [VariantCompile("k", "host", {"n": n}, ["new"], n, log, None) for n in numbers]
        plant(site.opened, "watched", "running", variants=9, compiles=compiles)

    def state():
        return page.evaluate(
            """[document.activeElement.tagName, getSelection().toString(),
                document.querySelector("pre").scrollLeft]"""
        )

    fail(1)
    page.goto(f"{site.url}/builds/watched")
    page.locator("pre").evaluate("pre => { pre.focus(); pre.scrollLeft = 200; }")
    page.locator("#compiles code").evaluate("code => getSelection().selectAllChildren(code)")
    before = state()
    fail(1, 2, 3)
    comes(page, "#logs", "3 variants failed")
    assert len(rows(page, "#compiles")) == 3
    assert state() == before == ["PRE", "n=1", 200]
    site.opened.delete("builds/watched.json")

    page.goto(site.url + "/")
    chart = page.locator("#build-cache .chart")
    chart.get_by_text("Values").click()
    chart.locator(".plot").focus()
    tip = chart.locator(".tip").inner_text()
    site.redis.stop(signal.SIGTERM)
    try:
        # The chart may have begun a new step, and this build must be in the one that is shown.
        logs = [json.loads(site.opened.get(entry.key)) for entry in site.opened.scan("builds/")]
        plant(site.opened, "later", variants=100, started=max(log["started"] for log in logs))
        comes(page, "#attention", "The metrics Redis cannot be read")
        comes(page, "#build-cache .figure + p", "of 111 variants")
        assert chart.locator("details").get_attribute("open") is not None
        assert chart.locator(".tip").inner_text() not in ("", tip)
        assert page.evaluate("document.activeElement.className") == "plot"
        assert re.fullmatch(r"The metrics .* Data from \d+ s ago", shown(page, "#status"))
    finally:
        site.redis.start()
    goes(page, "#attention .bad")
    forgive_statuses(page, 404)


def test_a_page_says_how_old_it_is_when_paused_and_when_only_the_proxy_answers(site, page):
    page.clock.install()
    page.goto(f"{site.url}/builds?live=off")
    page.clock.fast_forward("10:00")
    comes(page, "#age", "Paused. Data from 10 min ago")

    page.get_by_role("link", name="Resume updates").click()
    page.wait_for_url(f"{site.url}/builds")
    os.kill(site.board.process.pid, signal.SIGSTOP)
    try:
        page.clock.run_for(20_000)
        comes(page, "#attention", "The dashboard is not answering")
        assert re.fullmatch(r"Not up to date. Data from [2-9]\d s ago", shown(page, "#age"))
    finally:
        os.kill(site.board.process.pid, signal.SIGCONT)
    goes(page, "#offline:visible")

    # nginx answers for a dashboard that is down with a page of its own.
    page.route(page.url, lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
    comes(page, "#age", "Not up to date")
    assert "Every recorded build" in shown(page, "#builds")
    forgive_statuses(page, 502)


def test_without_the_store_no_page_states_what_it_cannot_know_and_each_recovers(site, page):
    details = ["/builds/later", "/releases/prod", f"/compare/{site.releases[0]}/prod"]
    lists = ["/", "/builds", "/releases", "/misses"]
    page.goto(f"{site.url}/builds/later")
    with site.store_away():
        comes(page, "#attention", "Not up to date. The store cannot be read. There is no store")
        assert "100 cached" in shown(page, "#summary")
    goes(page, "#offline:visible")
    with site.store_away():
        site.board.when("/builds", lambda answer: answer["builds"] is None)
        for path in [*lists, *details]:
            page.goto(site.url + path)
            text = shown(page, "main")
            assert "The store cannot be read" in text, path
            assert [claim for claim in CLAIMS if claim in text] == [], path
        assert "not known if served now" in site.board.text("/misses")
        assert site.board.api("/builds")["running"] is site.board.api("/releases")["tags"] is None
        assert "aot_rolled_back_processes" not in site.board.samples()
    comes(page, "h1", "Compare releases")
    assert page.title().startswith("Compare")

    page.goto(f"{site.url}/releases/soon")
    tags.move(site.opened, "soon", site.releases[0])
    comes(page, "h1", f"Release {site.releases[0][:12]}")
    forgive_statuses(page, 404, 503)


def test_a_damaged_tag_is_named_and_a_lost_build_claims_no_progress(site, page):
    currents = {path: path.read_bytes() for path in site.store.glob("tags/*/current")}
    try:
        for path in currents:
            damage(path)
        page.goto(f"{site.url}/releases")
        comes(page, "#current tbody tr:last-child", "soon cannot be read")
        comes(page, "#running", "tags not known")
        assert [claim for claim in CLAIMS if claim in shown(page, "main")] == []
    finally:
        for path, data in currents.items():
            path.write_bytes(data)

    plant(site.opened, "lost", "running", cached=None, started=1.0, updated=3.0)
    page.goto(f"{site.url}/builds/lost")
    text = shown(page, "main")
    assert "Release not known Took ≥ 2 s" in text and "last heard from" in text
    assert "Planning" not in text and "Nothing was compiled" not in text


def test_an_http_store_shows_what_it_can_with_no_alarm(site, page, tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=site.store)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        env = site.env | {"AOT_STORE": f"http://127.0.0.1:{server.server_port}"}
        try:
            with serving(tmp_path, **env) as board:
                for path, text in [
                    ("/builds", "Name the folder or bucket behind it"),
                    ("/releases", f"prod {site.releases[3][:12]} Compare"),
                    ("/misses", "served by prod"),
                    ("/compare/soon/prod", "Added 1 Removed 2"),
                    ("/releases/prod", "Variants 1 Verified not known"),
                ]:
                    page.goto(f"{board.url}{path}?live=off")
                    assert text in shown(page, "main"), path
                    assert page.locator(".notice:visible").count() == 0, path
                    assert [claim for claim in CLAIMS if claim in shown(page, "main")] == [], path
                assert "unknown" in rows(page, "#variants")[0]
                assert board.samples()["aot_source_up store"] == 1
        finally:
            server.shutdown()


def test_the_drop_in_cache_shows_what_a_program_did_until_its_late_compile_is_built(
    site, page, tmp_path, monkeypatch
):
    """The program serves a release that lacks its kernel, and asks for that three times."""
    shutil.copytree(
        ROOT / "tests/formats/record-1/store/releases", site.store / "releases", dirs_exist_ok=True
    )
    lacking = tags.current(open_store(ROOT / "tests/formats/record-1/store"), "latest")
    tags.move(site.opened, "serve", lacking)
    program = "from lib.fill import Fill\nprint([launch(Fill(8)) for _ in range(3)])"
    options = {"options": ("--release", "serve"), "store": site.store}
    ran = Site(tmp_path).run(program, **options, AOT_METRICS_URL=site.redis.url)
    assert (ran.printed, ran.counts) == ("[8.0, 8.0, 8.0]", (2, 1))

    answer, samples = site.board.api("/jit"), site.board.samples()
    (kernel,), (late,) = answer["kernels"]["rows"], answer["late_compiles"]["rows"]
    names = "traced_hits", "compiles"
    for counts in (kernel, answer["starts"], answer["starts"]["by_compiler"]["cute"]):
        assert tuple(counts[name] for name in names) == ran.counts
        assert counts["seconds_saved"] == pytest.approx(ran.report["seconds_saved"], abs=0.002)
        assert counts["seconds_spent"] == samples["aot_jit_spent_seconds_total cute"] > 0
    assert (
        samples["aot_jit_kernel_spent_seconds_total cute lib.fill.Fill"] == kernel["seconds_spent"]
    )
    assert (late["count"], late["reason"]) == (3, *ran.reasons())
    assert (*late["releases"], late["served_by"], late["lacking"]) == (lacking, [], ["serve"])
    opened = f"aot_jit_open_late_compiles cute lib.fill.Fill {late['reason'][:200]}"
    assert samples[opened] == samples["aot_jit_late_compiles_total"] == 3

    other = ProcessReport(
        "a build", 1, costs={("nvcc", "k.cu"): CompileCounts(direct_hits=5, compiles=2)}
    )
    write(connect(site.redis.url), other)
    page.goto(site.url + "/")
    page.get_by_role("link", name="All late compiles").click()
    assert "70% 7 of 10 requests" in shown(page, "#requests")
    assert "7 hits 3 compiled 0 refused" in shown(page, "#requests")
    assert page.locator("#requests rect").count() >= 2
    assert late["reason"][1:] in shown(page, "#late li")
    assert re.fullmatch(r"lib.fill.Fill cute .* 2 1 0", rows(page, "#kernels")[0])

    monkeypatch.setenv("AOT_METRICS_URL", site.redis.url)
    record, store = str(tmp_path / "late.record"), f"--store={site.store}"
    assert main(["misses", "--record", record, store]) == 0
    assert main(["build", record, "--tag", "serve", "--drop", store]) == 0
    comes(page, "#late li", "served by serve")
    assert opened not in site.board.samples()
    page.goto(f"{site.url}/releases/serve")
    assert rows(page, "#recorded")[0].startswith(f"lib.fill.Fill host {late['key'][:12]} ")
    page.goto(f"{site.url}/compare/{lacking}/serve")
    assert f"key={late['key'][:12]} recorded added" in shown(page, "#changes")


def test_behind_the_proxy_every_address_stays_under_the_prefix_and_needs_the_password(site, page):
    asked, links = [], set()
    page.on("request", lambda request: asked.append(request.url))
    page.set_viewport_size(NARROW)
    for path in [
        "",
        "/builds",
        "/releases",
        "/releases/serve",
        "/compare/soon/prod",
        "/misses",
        "/jit",
    ]:
        assert page.goto(site.url + path).ok
        assert out_of_view(page) == [], path
        links |= set(page.locator("a").evaluate_all("links => links.map(link => link.href)"))
    assert all(url.startswith(site.url) for url in [*asked, *links])
    assert {page.request.get(url).status for url in {u.partition("#")[0] for u in links}} == {200}
    with pytest.raises(urllib.error.HTTPError, match="401") as refusal:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{site.url}/api/jit")
    refusal.value.close()

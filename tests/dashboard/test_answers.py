"""An operator's questions about starts, tags and releases, asked in a browser at both widths."""

import json
import re
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
from cache.machines import FILL, Site, ToySite
from dashboards import NARROW, WIDE, comes, goes, out_of_view, rows, serving, shown
from projects import Project, python, run
from services import Redis
from signing_keys import make_key, ssh_keygen

import aot.build
from aot.base.digests import digest
from aot.compilers.interface import as_result
from aot.errors import BuildError, StoreError
from aot.formats.record import Record, RecordedCompile, pack_unit
from aot.measure.results import Verdict, record_verdicts
from aot.metrics.connection import connect
from aot.metrics.counters import CompileCounts
from aot.metrics.reading import MetricsReader
from aot.metrics.report import Deployment, ProcessReport, RedisLimits, Request, write
from aot.releases.promote import open_signer, promote
from aot.store import open_store, record_files, releases, tags

STRICT = "--release", "prod", "--on-miss", "error"
COMPILERS = "cute", "nvcc", "triton"
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def board(tmp_path, url):
    store = open_store(tmp_path / "store", create=True)
    with serving(tmp_path, AOT_STORE=store.url, AOT_METRICS_URL=url) as served:
        served.store = store

        def command(line):
            """Run a line as the page gives it."""
            program = f'aot() {{ {shlex.quote(sys.executable)} -m aot "$@"; }}; {line}'
            done = run(["sh", "-c", program], tmp_path, AOT_STORE=store.url, AOT_METRICS_URL=url)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        served.command = command
        yield served


def visit(page, board, path):
    """Open a page, and check that it fits both widths."""
    assert page.goto(board.url + path).ok
    for size in (NARROW, WIDE):
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") == size["width"], path
        assert out_of_view(page) == [], path
    assert page.locator("main img").count() == 0


def recorded(compiler, kernel, block):
    """A compile whose record holds its result, so that a release of thousands needs no compiler."""
    key, unit = digest(f"{compiler} {kernel} {block}".encode()), pack_unit(as_result({"a": b"b"}))
    inputs = {"ir": f"#{key}", "argument BLOCK": str(block), "option num_warps": "4"}
    return RecordedCompile(key, compiler, kernel, "sm_90a", "x86_64", unit, [{}], inputs)


def publish(board, tmp_path, tag, compiles):
    record_files.add(path := tmp_path / f"{tag}.record", Record(compiles, compilers=[*COMPILERS]))
    return aot.build.build(path, store=board.store.url, tag=tag).release


def test_a_start_that_was_refused_stays_open_until_its_own_tag_has_the_fix(
    board, page, tmp_path, url
):
    site = Site(tmp_path)
    site.run(FILL, 1, options=("--record", "first.record"))
    board.command("aot build first.record --tag prod && aot tag next prod")
    # A canary has opened the same release as `next`.
    canary = Deployment(tags.current(board.store, "next"), "", "next")
    write(connect(url), ProcessReport("canary", 1, stopped=[canary]))
    program = "from lib.fill import Fill\nlaunch(Fill(1))\nlaunch(Fill(8))"
    ran = site.run(program, options=STRICT, succeeds=False, AOT_METRICS_URL=url)

    visit(page, board, "/?window=1h")
    assert "1 compile was refused" in shown(page, "#attention")
    assert re.fullmatch(r"cute [\d.]+ m?s 0 s 1 0 1", *rows(page, "#seconds .scroll:has(.stacked)"))
    assert board.api("/overview")["starts"]["seconds_saved"] == ran.report["seconds_saved"] > 0
    assert "value is 8, and was 1" in shown(page, "#late")
    assert page.locator("#dispatch").count() == 0
    fix = shown(page, "#late pre")
    assert fix == (
        "aot misses --since 1h --record late.record && aot build late.record --tag next --keep-rest"
    )

    board.command(fix)
    comes(page, "#late pre", "aot tag prod next")
    assert "1 open" in shown(page, "#late") and "built in next open in prod" in shown(page, "#late")
    gauge = "aot_jit_open_late_compiles cute lib.fill.Fill attribute value is 8, and was 1"
    assert board.samples()[gauge] == board.samples()["aot_jit_requests_total cute refusals"] == 1
    assert "run `aot tag prod next`" in board.command("aot misses")
    fix = shown(page, "#late pre")
    visit(page, board, "/jit")
    assert "50% 1 of 2 requests" in shown(page, "#requests")

    board.command(fix)
    comes(page, "#late", "None is open")
    assert gauge not in board.samples()
    visit(page, board, "/releases/prod")
    assert [row.split()[2] for row in rows(page, "#recorded")] == ["value=1", "value=8"]
    assert re.search(r"Recorded from cute 2 [\d.]+ m?s to compile", shown(page, "#summary"))
    assert "lib.fill.Fill host value=8 for" in board.command("aot show prod")


def test_a_late_compile_is_open_for_each_release_that_lacked_it(board, page, tmp_path, url):
    first, second, late = (recorded("triton", MARKUP, block) for block in (1, 2, 3))
    for tag, own in [("prod", first), ("staging", second)]:
        opened = Deployment(publish(board, tmp_path, tag, [own]), "", tag)
        asked = Request(late.key, MARKUP, opened.release, "a reason", compiler="triton")
        write(connect(url), ProcessReport(tag, 1, stopped=[opened], requests=[asked]))
    publish(board, tmp_path, "staging", [late])
    visit(page, board, "/")
    assert shown(page, "#late pre") == "aot tag prod staging --keep-rest"
    board.command(shown(page, "#late pre"))
    comes(page, "#late", "None is open")

    # Moving a tag does nothing for a process that is given a digest.
    pinned = replace(opened, ref=opened.release)
    write(connect(url), ProcessReport("pinned", 1, stopped=[pinned]))
    comes(page, "#late pre", "aot run --release prod -- COMMAND")
    better = tags.current(board.store, "prod")
    write(connect(url), ProcessReport("pinned", 2, running=[Deployment(better, "", better)]))
    comes(page, "#late", "None is open")


def test_a_short_processs_miss_sees_a_build_under_a_new_tag(board, page, tmp_path, url):
    project = Project(tmp_path)
    project.edit("shift.yaml", "[n]", "[$n]")
    project.edit("shift.yaml", ", float64]", "]\n  n: [8]")
    project.build(jobs=1, tag="prod")
    program = """
        import contextlib, sys, numpy as np, aot
        for n in (64, 64, 128):
            with contextlib.suppress(aot.NoVariantError):
                aot.open("prod", store=sys.argv[1])["shift"](*np.zeros((2, n), np.float32))
    """
    python(program, project.store, AOT_METRICS_URL=url)
    project.edit("shift.yaml", "[8]", "[8, 32, 64]")
    project.build(jobs=1, tag="fix-1")
    visit(page, board, "/misses?window=7d")
    assert "built in fix-1 open in prod" in shown(page, "#misses li.card:first-child")
    assert "run aot tag prod fix-1" in shown(page, "#misses li.card:first-child")
    assert "n: [8, 32, 64, 128]" in shown(page, ".patch pre")
    assert "aot cover fix-1 --since 7d && aot tag prod fix-1" in shown(page, ".patch figcaption")


def test_each_miss_shows_its_reason_and_an_outage_is_counted(board, page, tmp_path, url):
    site = ToySite(tmp_path)
    for value in (1, 2):
        site.run(FILL, value, AOT_METRICS_URL=url)
    (tmp_path / "file").touch()
    site.run(FILL, 1, store=tmp_path / "file" / "store", AOT_METRICS_URL=url)
    command = [sys.executable, "-m", "aot", "run", *STRICT, "--", "true"]
    assert run(command, tmp_path, AOT_STORE=board.store.url, AOT_METRICS_URL=url).returncode

    visit(page, board, "/")
    assert "1 start failed" in shown(page, "#attention")
    assert "1 compile got no answer" in shown(page, "#attention")
    page.get_by_role("link", name="See why").first.click()
    reasons = "No earlier compile", "Attribute value is 2, and was 1", "file/store", "no tag 'prod'"
    assert [reason for reason in reasons if reason not in shown(page, "#missed")] == []
    samples = board.samples()
    assert samples["aot_jit_unanswered_total toy"] == samples["aot_jit_failed_starts_total"] == 1


def test_a_late_compile_outlasts_an_outage_at_its_processs_exit(tmp_path):
    server = Redis(tmp_path / "redis")
    program = """if True:
        import sys
        from aot.metrics import reporter
        reporter.count_request(sys.argv[1], "a" * 64, "Fill", "", "a reason", is_late=True)
    """
    command = [sys.executable, "-c", program, server.url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "cannot use the metrics Redis" in process.stderr.readline()
        time.sleep(1.5)
        server.start()
        try:
            assert process.wait(60) == 0
            (late,) = MetricsReader(connect(server.url)).compiles("late", 600)
        finally:
            server.stop(signal.SIGTERM)
    assert (late.kernel, late.count) == ("Fill", 1)


def test_history_shows_only_what_happened_and_who_signed(board, page, tmp_path, monkeypatch):
    store, key = board.store, make_key(tmp_path / "key")
    name = ssh_keygen("-l", "-f", key).stdout.split()[1].decode()
    old, kept, never = (publish(board, tmp_path, t, [recorded("cute", "k", t)]) for t in "abc")
    for release in (old, kept):
        tags.move(store, "prod", release)
    visit(page, board, "/releases/prod")
    assert shown(page, "#signatures") == (
        "The release not signed The tag prod not signed The tag b not signed"
    )

    def put(key, data, write=store.put):
        if key.endswith("/current"):
            raise StoreError("refused")
        write(key, data)

    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(store, "put", put)
        tags.move(store, "prod", never, rollback=True)
    moved = board.api("/releases")["tags"]["rows"][0]
    promote(store, "prod", kept, signer=open_signer(key))
    comes(page, "#signatures", f"The release signed {name} The tag prod signed {name}")
    signed = board.api("/releases")["tags"]["rows"][0]
    assert signed == moved | {"signatures": [{"key": name, "state": "valid"}]}
    for line in ("aot show prod", "aot tag prod", "aot tag"):
        assert f"signed by {name}" in board.command(line)
    assert json.loads(board.command("aot show prod --json"))["signatures"] == signed["signatures"]

    assert {board.ask(path)[0] for path in (f"/releases/{old}", f"/compare/{old}/prod")} == {200}
    store.delete(releases.index_key(old))
    assert {board.ask(path)[0] for path in (f"/releases/{old}", f"/compare/{old}/prod")} == {404}
    store.put(releases.signature_key(never), store.get(releases.signature_key(kept)))
    visit(page, board, "/releases?tag=prod")
    assert [row[17:] for row in rows(page, "#moves")] == [
        f"prod rollback unconfirmed {kept[:12]} {never[:12]}",
        f"prod {old[:12]} deleted {kept[:12]}",
        f"prod new tag {old[:12]} deleted",
    ]
    assert f"c {never[:12]} not signed bad signature" in rows(page, "#current")[1]


def test_a_failed_verification_and_a_failed_build_name_their_cause(board, page, tmp_path):
    project = Project(tmp_path)
    release = project.build(jobs=1, tag="prod").release
    visit(page, board, "/")
    library = releases.read_index(board.store, release).kernels["shift"].libraries["host"]
    for seed in (0, 1):
        verdicts = [Verdict("failed", "y[3] is 7", "A"), Verdict("verified", None, "A")]
        record_verdicts(board.store, release, library, seed, verdicts)
    notice = "The tag prod names a release that failed verification. 1 variant failed."
    comes(page, "#attention", notice)
    assert (
        notice in shown(page, "#attention") and board.samples()["aot_tag_failed_variants prod"] == 1
    )
    for path in ("/releases", "/releases/prod"):
        visit(page, board, path)
        assert "failed verification" in shown(page, "#attention")

    project.write("kernels/constants.py", "size = 3\nraise ValueError(f'{size} is odd')\n")
    with pytest.raises(BuildError):
        project.build(jobs=1)
    visit(page, board, "/")
    comes(page, "#attention", "The last build failed. ValueError: 3 is odd Open the build")
    tags.move(board.store, "prod", publish(board, tmp_path, "other", [recorded("cute", "k", 1)]))
    goes(page, "#attention .bad")


def test_thousands_of_kernels_can_be_found_compared_and_accounted_for(board, page, tmp_path, url):
    names = [(compiler, f"{compiler}_{n}") for compiler in COMPILERS for n in range(400)]
    compiles = [recorded(*name, block) for name in names for block in (32, 64, 128)]
    publish(board, tmp_path, "prod", compiles)
    publish(board, tmp_path, "next", [*compiles[1:], recorded("nvcc", "nvcc_7", 256)])
    publish(board, tmp_path, "other", compiles[:1])
    once = CompileCounts(0, 2, 1, milliseconds_saved=2000, milliseconds_spent=1000)
    late = [Request(one.key, one.kernel, "", "a reason") for one in compiles[:3]]
    sent = ProcessReport("one", 1, costs=dict.fromkeys(names, once), requests=late)
    write(connect(url), sent, limits=RedisLimits(drop_in_kernels=800, late_compiles=2))

    visit(page, board, "/jit")
    assert "40 min saved 20 min still spent" in shown(page, "#seconds")
    assert "1,000 kernels" in shown(page, "#kernels nav")
    assert "600 requests, which spent 3.3 min and saved 6.7 min" in shown(page, "#unlisted")
    assert "no room for some more" in shown(page, "#late")

    visit(page, board, "/releases/prod?theme=dark")
    assert "Recorded from triton 1,200" in shown(page, "#summary")
    page.get_by_role("searchbox").fill("triton_399 block=64")
    page.keyboard.press("Enter")
    comes(page, "#recorded h2", "1 recorded kernel")
    assert rows(page, "#recorded")[0].startswith("triton_399 sm_90a BLOCK=64 ")
    assert "theme=dark" in page.url

    visit(page, board, "/releases")
    page.get_by_role("combobox", name="From").select_option("prod")
    page.get_by_role("combobox", name="To").select_option("next")
    publish(board, tmp_path, "newest", compiles[1:2])
    comes(page, "#current", "newest")  # An update must leave the choices as they are.
    page.get_by_role("button", name="Compare").click()
    comes(page, "#summary", "Added 1 Removed 1")
    visit(page, board, page.url.removeprefix(board.url))
    removed, added = rows(page, "#changes")
    assert removed.startswith("cute_0 sm_90a BLOCK=32 ") and "BLOCK is 256, and was" in added
    assert shown(page, "#promote pre") == "aot cover next --since 24h && aot tag prod next"

"""Using the pages in a browser, with a folder for a store and no Redis."""

import shutil
import signal

import pytest
from dashboards import NARROW, WIDE, comes, out_of_view, plant, rows, serving, shown
from projects import ROOT, wait_for

from aot.builder.result import VariantCompile
from aot.store import open_store, tags

FIRST_FORMAT = ROOT / "tests" / "formats" / "1"
PAGES = ["/", "/builds", "/releases", "/misses", "/jit"]


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """Under a prefix, with what version 0.1.0 wrote, and more builds and tags than fit a page."""
    folder = tmp_path_factory.mktemp("browsing")
    store = open_store(shutil.copytree(FIRST_FORMAT, folder / "store"))
    compiles = [
        VariantCompile("k", "host", {"n": n}, ["a reason"], n, None, None) for n in range(1200)
    ]
    plant(store, "big", variants=1200, compiles=compiles, started=1000.0)
    for number in range(45):
        plant(store, f"b{number}", "failed" if number % 9 == 0 else "succeeded", age=number)
        tags.move(store, f"t{number}", tags.current(store, "prod"))
    with serving(folder, "--prefix", "/a/b", "--store", store.url) as served:
        served.store = store
        yield served


def test_an_empty_store_says_what_to_do_on_every_page(tmp_path, page):
    with serving(tmp_path, "--store", tmp_path) as empty:
        hints = ["Run aot build", "Set AOT_BROKER", "aot build publishes"]
        hints += ["Set AOT_METRICS_URL"] * 2
        for path, hint in zip(PAGES, hints, strict=True):
            page.goto(f"{empty.url}{path}?live=off")
            assert hint in shown(page, ".empty")
            assert "%" not in shown(page, "main")

        page.goto(empty.url)
        plant(open_store(tmp_path), "first")
        comes(page, "#build-cache", "100% 4 of 4")
        empty.stop(signal.SIGTERM)
        comes(page, "main", "Not up to date")
        page.close()
    assert all("ERR_CONNECTION" in error for error in page.errors)
    page.errors.clear()


def test_what_the_first_version_wrote_shows(board, page):
    (record,) = (FIRST_FORMAT / "builds").iterdir()
    page.goto(f"{board.url}/builds/{record.stem}")
    assert "Compile time 192 ms Saved \N{EN DASH}" in shown(page, "#summary")
    assert rows(page, "#compiles")[0] == "shift host dtype=float32 step=1 the kernel is new 103 ms"
    page.locator("#summary").get_by_role("link", name="prod").click()
    assert ["rollback" in row for row in rows(page, "#moves")] == [True, False, False]
    page.locator("#moves tbody a:has(code)").last.click()
    assert ["unverified" in row for row in rows(page, "#variants")] == [True, True]


def test_every_link_and_asset_stays_under_the_prefix(board, page):
    asked, links = [], set()
    page.on("request", lambda request: asked.append(request.url))
    for path in ["", *PAGES, "/builds/big", "/releases/prod", "/compare/prod/t1"]:
        assert page.goto(board.url + path).ok
        links |= set(page.locator("a").evaluate_all("links => links.map(link => link.href)"))
    assert all(url.startswith(board.url) for url in [*asked, *links])
    paths = {link.removeprefix(board.url).partition("#")[0] for link in links}
    assert {board.ask(path)[0] for path in paths} == {200}
    # A proxy may strip the prefix.
    assert page.request.get(board.url.removesuffix("/a/b") + "/builds").ok


def test_the_theme_follows_the_system_until_the_address_names_one(board, page):
    def is_dark():
        page.wait_for_load_state()
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0]) < 128

    page.goto(board.url)
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    for name in ("Light", "7 d", "Releases"):
        page.get_by_role("link", name=name, exact=True).click()
    assert (page.url, is_dark()) == (f"{board.url}/releases?theme=light&window=7d", False)
    page.get_by_role("link", name="Auto").click()
    assert is_dark()


def test_long_lists_come_in_pages_whose_addresses_can_be_shared(board, page):
    page.goto(f"{board.url}/builds")
    page.get_by_role("link", name="Succeeded 42").click()
    page.get_by_role("link", name="Last").click()
    assert page.url == f"{board.url}/builds?state=succeeded&page=3#builds"
    assert len(rows(page, "#builds")) == 2
    listed = [board.api(f"/builds?page={n}")["builds"]["rows"] for n in (1, 2, 3)]
    assert len({build["id"] for part in listed for build in part}) == 47
    assert board.api("/builds?page=99")["builds"]["rows"] == listed[-1]

    page.goto(f"{board.url}/builds/big?page=2")
    assert rows(page, "#compiles")[0].startswith("k host n=1149 ")
    assert "The record keeps 1,000 of 1,200" in shown(page, "#compiles")

    page.goto(f"{board.url}/releases")
    page.locator("#current").get_by_role("link", name="Next").click()
    assert (len(rows(page, "#current")), len(rows(page, "#moves"))) == (21, 25)


@pytest.mark.parametrize("long", ["ci-" + "0123456789" * 4, "w" * 120])
def test_long_names_push_nothing_out_of_view_and_a_phone_loses_no_column(board, page, long):
    compiles = [
        VariantCompile(long, "host", {long: n}, [long], 9, n and long, long) for n in (None, 1)
    ]
    plant(board.store, "long", "failed", compiles=compiles, tag=long)
    plant(board.store, "live", "running", tag=long)
    tags.move(board.store, long, tags.current(board.store, "prod"))
    try:
        board.when("/builds", lambda answer: answer["builds"]["total"] == 49)
        board.when("/releases", lambda answer: answer["tags"]["rows"][0]["tag"] == long)
        paths = "/", "/builds", f"/builds?tag={long}", "/builds/long", "/releases"
        for path in (*paths, f"/releases?tag={long}", "/releases/prod", "/compare/prod/prod"):
            page.goto(board.url + path)
            assert long in page.inner_text("main")
            for size in (NARROW, WIDE):
                page.set_viewport_size(size)
                assert page.evaluate("document.documentElement.scrollWidth") == size["width"], path
                assert out_of_view(page) == [], (path, size)
    finally:
        for name in ("long", "live"):
            board.store.delete(f"builds/{name}.json")
        for entry in list(board.store.scan(f"tags/{long}/")):
            board.store.delete(entry.key)


def test_every_count_and_list_follows_the_tag_that_filters_the_builds(board, page):
    page.goto(f"{board.url}/builds?tag=prod&window=30d")
    assert shown(page, "#builds nav.switch") == "All 1 Succeeded 1"
    assert page.locator("#failures").count() == 0
    assert "No build with this tag is running" in shown(page, "#running")
    page.get_by_role("link", name="Stop filtering by tag").click()
    assert shown(page, "#builds nav.switch") == "All 47 Succeeded 42 Failed 5"
    assert page.locator("#failures li").count() == 5


def test_the_keyboard_reaches_a_build_and_an_update_does_not_take_its_place(board, page):
    def focused():
        return page.evaluate("document.querySelector('tbody a:focus')?.href ?? ''")

    page.goto(board.url)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    wait_for(lambda: page.keyboard.press("Tab") or "/builds/" in focused(), seconds=60)
    target = focused()
    plant(board.store, "newest")
    try:
        comes(page, "#build-cache", " 184 of ")
        assert page.locator("#latest tbody tr").first.get_attribute("data-key") == "newest"
        assert focused() == target
        page.keyboard.press("Enter")
        page.wait_for_url(target)
    finally:
        board.store.delete("builds/newest.json")

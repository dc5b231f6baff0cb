"""A real `aot dashboard` process, its answers, and a browser to look at them."""

import json
import signal
import socket
import time
import urllib.error
import urllib.request
from contextlib import contextmanager

from projects import ROOT, wait_for
from prometheus_client.parser import text_string_to_metric_families
from services import Dashboard, Service, free_port
from system_programs import need

from aot.builder.build_log import write_log
from aot.builder.result import BuildResult

# Chromium would otherwise call home, so it resolves no name but loopback's.
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
WIDE, NARROW = {"width": 1280, "height": 900}, {"width": 360, "height": 700}
LOGIN = {"username": "operator", "password": "dummy-password"}


class Board(Dashboard):
    def ask(self, path, method="GET", **headers):
        request = urllib.request.Request(self.url + path, headers=headers, method=method)
        try:
            reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return reply.status, reply.read().decode(), reply.headers

    def text(self, path):
        status, text, _ = self.ask(path)
        assert status == 200, text + self.log.read_text()
        return text

    def api(self, path):
        return json.loads(self.text(f"/api{path}"))

    def when(self, path, condition):
        """The API's answer, once `condition` holds of it."""
        return wait_for(lambda: condition(answer := self.api(path)) and answer)

    def loaded(self):
        self.when("/releases", lambda answer: not answer["sources"]["store"]["loading"])
        return self

    def samples(self):
        """Each sample of /metrics, by its name and its labels' values."""
        return {
            " ".join([sample.name, *sample.labels.values()]): sample.value
            for family in text_string_to_metric_families(self.text("/metrics"))
            for sample in family.samples
        }


@contextmanager
def serving(folder, *options, **env):
    board = Board(folder / "dashboard", {name: str(value) for name, value in env.items()}, *options)
    try:
        board.start()
        yield board.loaded()
    finally:
        status = board.stop(signal.SIGTERM)
    assert (status, "Traceback" in board.log.read_text()) == (0, False), board.log.read_text()


class Proxy(Service):
    """nginx, with the shipped configuration, in front of a dashboard with `--prefix /aot`."""

    def __init__(self, folder, board):
        folder.mkdir()
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/aot"
        shipped = (ROOT / "deploy" / "monitoring" / "nginx.conf").read_text()
        location = shipped.replace("http://127.0.0.1:8780", board.url.removesuffix("/aot"))
        kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        paths = "".join(f"{kind}_temp_path {folder};" for kind in kinds)
        (folder / "aot.htpasswd").write_text("{username}:{{PLAIN}}{password}\n".format(**LOGIN))
        (folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {folder}/pid; events {{}}\n"
            f"http {{ access_log off; {paths}\n"
            f"server {{ listen 127.0.0.1:{self.port};\n{location}}} }}"
        )
        command = [need("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]
        super().__init__(folder / "log", command)

    def start(self):
        super().start()
        self.wait_until(lambda: socket.create_connection(("127.0.0.1", self.port)).close() is None)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=need("chromium"), args=FLAGS)
        yield browser
        browser.close()


def shown(page, selector):
    """The visible text of what `selector` finds, with single spaces."""
    page.wait_for_load_state()
    return " ".join(" ".join(page.locator(selector).all_inner_texts()).split())


def comes(page, selector, text):
    """Wait until the open page shows `text` in the first match of `selector`."""
    from playwright.sync_api import expect

    expect(page.locator(selector).first).to_contain_text(text, use_inner_text=True, timeout=120_000)


def goes(page, selector):
    from playwright.sync_api import expect

    expect(page.locator(selector)).to_have_count(0, timeout=120_000)


def out_of_view(page):
    """The texts of the cells, links and other parts that are hidden or beyond their card."""
    return page.evaluate(
        """() => [...document.querySelectorAll("main :is(td, a, .badge, .card, .notice)")]
            .filter((one) => one.textContent.trim() && !one.closest("details, [hidden]"))
            .filter((one) => {
                const card = one.parentNode.closest(".card") ?? document.body;
                const edge = Math.min(card.getBoundingClientRect().right, innerWidth);
                return !one.checkVisibility() || one.getBoundingClientRect().right > edge;
            })
            .map((one) => one.textContent)"""
    )


def rows(page, selector):
    page.wait_for_load_state()
    return [" ".join(row.split()) for row in page.locator(f"{selector} tbody tr").all_inner_texts()]


def plant(store, name, state="succeeded", age=0, variants=4, compiles=(), **changes):
    """Write the record of a build that never ran, with the writer that builds use."""
    result = BuildResult(name, "", "latest", "0" * 64, time.time() - age, variants, pending=0)
    result.compiles, result.saved_seconds = list(compiles), 2.0
    write_log(store, result, state)
    if changes:
        key = f"builds/{name}.json"
        store.put(key, json.dumps({**json.loads(store.get(key)), **changes}).encode())

"""The local disk and the shared store, working and failing."""

import functools
import http.server
import os
import shutil
import socket
import threading

import pytest
from cache.machines import FILL, Site, ToySite
from projects import damage
from services import BUCKET

from aot.formats import entries
from aot.releases.gc import Policy, collect
from aot.store import open_store


def fills(*values):
    return f"from lib.fill import Fill\nprint(*(launch(Fill(value)) for value in {values}))"


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    site = ToySite(tmp_path_factory.mktemp("warm"))
    assert site.run(FILL, 2, disk="warm").counts == (0, 1)
    return site


@pytest.fixture
def site(warm, tmp_path):
    """A site whose store, and whose disk named `warm`, hold Fill(2)."""
    return ToySite(shutil.copytree(warm.root, tmp_path / "copy", symlinks=True))


def test_a_local_hit_fills_a_store_that_lacks_it_and_s3_then_serves_others(site, s3):
    store = f"s3://{BUCKET}/drop-in"
    assert site.run(FILL, 2, disk="warm", store=store).counts == (1, 0)
    assert site.run(FILL, 3, store=store).counts == (0, 1)
    done = site.run(fills(2, 3), store=store)
    assert (done.printed, done.counts, done.warnings) == ("2.0 3.0", (2, 0), [])


def test_a_store_behind_http_is_read_and_what_it_gave_stays_on_the_disk(site):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site.store)
    program = fills(2, 3)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        online = site.run(program, store=url, disk="new")
        server.shutdown()
    offline = site.run(program, store=url, disk="new")
    assert (online.counts, offline.counts) == ((1, 1), (2, 0))
    assert (offline.printed, online.warnings, offline.warnings) == ("2.0 3.0", [], [])


def test_a_read_only_store_is_left_as_it_was(site):
    before = sorted(site.store.rglob("*"))
    assert site.run(FILL, 3, options=["--read-only"]).counts == (0, 1)
    assert sorted(site.store.rglob("*")) == before


def test_a_store_that_never_answers_costs_one_wait_and_one_warning(site):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        done = site.run(fills(4, 5), store=url, AOT_JIT_TIMEOUT=0.2)
    (warning,) = done.warnings
    assert done.printed == "4.0 5.0" and "gave no answer in 0.2 s" in warning
    assert done.reasons() == [f"the store {url} cannot be used: it gave no answer in 0.2 s"] * 2


def test_a_store_and_a_disk_that_cannot_be_written_cost_a_warning_each(site):
    shutil.rmtree(site.store / "cache")
    (site.store / "cache").touch()
    done = site.run(fills(4, 5), AOT_CACHE_DIR=site.store / "cache" / "disk")
    disk, store = done.warnings
    assert done.printed == "4.0 5.0"
    assert "cannot keep kernels in" in disk and "new kernels are not shared" in store


def test_damaged_entries_are_compiled_again_and_repaired(site):
    for path in [*site.entries("code"), *(site.root / "disk-warm").rglob("*.jit")]:
        damage(path)
    done = site.run(FILL, 2, disk="warm")
    (warning,) = done.warnings
    assert done.printed == "2.0" and "is damaged" in warning
    assert done.reasons() == ["it was compiled before, and its entry has been removed or damaged"]
    assert site.run(FILL, 2).counts == (1, 0)


def test_an_object_that_does_not_load_is_made_again_from_its_module(tmp_path):
    site = Site(tmp_path)
    program = "from lib.fill import Fill\nprint(launch(Fill(2)), launch(Fill(2), ffi=False))"
    site.run(program)
    for path in site.entries("code"):
        key = str(path.relative_to(site.store))
        code = entries.decode_code(key, path.read_bytes())
        code.files["object"] = b"not an object"
        path.write_bytes(entries.encode_code(key, "cute", code))
    done = site.run(program)
    assert (done.printed, done.counts) == ("2.0 2.0", (2, 0))
    assert sum("cannot load an object" in line for line in done.warnings) == 1


def test_a_local_entry_that_others_can_write_is_not_loaded(site):
    for path in (site.root / "disk-warm").rglob("*.jit"):
        path.chmod(0o666)
    assert site.run(FILL, 2, disk="warm", store=site.root / "empty").counts == (0, 1)


def test_the_disk_keeps_to_its_size_limit(site):
    site.run(fills(*range(6)), disk="small", AOT_CACHE_SIZE="50K")
    sizes = [path.stat().st_size for path in (site.root / "disk-small").rglob("*.jit")]
    assert sum(path.stat().st_size for path in site.store.rglob("*")) > 2 * 50 * 1024
    assert 0 < sum(sizes) <= 50 * 1024


def test_gc_expires_the_shared_entries(site):
    (code,) = site.entries("code")
    os.utime(code, (0, 0))
    assert collect(open_store(site.store), Policy(), apply=True).cache_entries == 1
    done = site.run(FILL, 2)
    assert (done.printed, done.counts, done.warnings) == ("2.0", (0, 1), [])

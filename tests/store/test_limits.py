"""A file that is too large to be ours is refused before it is read or expanded."""

import os
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from projects import run

from aot.errors import IntegrityError, UsageError
from aot.formats.record import START, Record, pack_unit, unpack_unit
from aot.store import open_store, record_files, releases

RELEASE = "a" * 64


def sparse(path, start=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(start)
    os.truncate(path, 6 << 30)
    return path


def test_a_huge_record_is_neither_read_nor_added_to(tmp_path):
    path = str(sparse(tmp_path / "a.record", START))
    for use in (record_files.read, partial(record_files.add, record=Record())):
        with pytest.raises(UsageError, match="A record may have 4 GiB"):
            use(path)


def test_a_huge_index_is_refused_and_a_program_starts_without_it(tmp_path):
    sparse(tmp_path / releases.index_key(RELEASE))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        for url in (tmp_path, f"http://127.0.0.1:{server.server_port}"):
            with pytest.raises(IntegrityError, match="larger than the 256 MiB"):
                releases.read_indexes(open_store(url), RELEASE)
    options = "--store", tmp_path, "--release", RELEASE, "--on-miss", "warn"
    assert run([sys.executable, "-m", "aot", "run", *options, "--", "echo", "up"]).stdout == "up\n"


def test_files_that_expand_without_end_are_refused():
    (text,) = pack_unit({"ir": bytes(16 << 20)}).values()
    assert len(unpack_unit({"ir": text})["ir"]) == 16 << 20
    with pytest.raises(IntegrityError, match=r"expands too far.* 128 MiB"):
        unpack_unit(dict.fromkeys(map(str, range(500)), text))
    with pytest.raises(IntegrityError, match="is malformed"):
        unpack_unit({"ir": text[:20]})

"""An address or a name is understood as typed, or refused before anything is read or written."""

import os
from pathlib import Path

import pytest

import aot
from aot.store import open_store, store_url, tags


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/someone")
    # Nothing here may make a request. One that did would go to a closed port on loopback.
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "dummy")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("S3://kernels/Main/", "s3://kernels/Main"),
        ("HTTPS://127.0.0.1/Kernels//", "https://127.0.0.1/Kernels"),
        ("http://[::1]:8080/store", "http://[::1]:8080/store"),
        ("~/kernels", "/home/someone/kernels"),
        ("file:///srv/my%20st%C3%B6re", "/srv/my störe"),
        ("FILE://localhost/srv/store", "/srv/store"),
        ("file:/srv/store", "/srv/store"),
        ("file://relative/store", "relative/store"),
        ("my störe?#%41", "my störe?#%41"),
        ("builds/12:30", "builds/12:30"),
        ("./s3:/kernels", "s3:/kernels"),
        (b"bytes", "bytes"),
    ],
)
def test_an_address_is_understood(typed, meant):
    meant = meant if "://" in meant else os.path.abspath(meant)
    assert store_url(typed) == store_url(meant) == meant
    assert "s3://" in meant or open_store(typed).url == meant


@pytest.mark.parametrize(
    "typed",
    [
        *("gs://kernels", "ftp://127.0.0.1/store", "s3a://kernels", "://store", "file://"),
        *("s3:/kernels", Path("s3://kernels"), "s3:kernels", "s3//kernels", "http:/127.0.0.1"),
        *("localhost:8000/store", "[::1]:8000", "user@localhost:/store", "arn:aws:s3:::kernels"),
        *("store\n", " store", "store ", "sto\0re", "~no-such-user/store", 5, ["store"]),
        *("s3://kernels/main\n", " s3://kernels", "s3://", "s3:///main", "s3://my kernels"),
        *("s3://127.0.0.1:9000/kernels", "s3://kernels?region=eu", "s3://kërnels/main"),
        *("s3://kernels/../other", "s3://kernels/" + "é" * 400, "s3://kernels/\udcff"),
        *("http://", "http:///store", "http://local host/", "http://[::1/store", "http://::1/"),
        *("http://127.0.0.1:port", "http://127.0.0.1:99999", "http://127.0.0.1:0"),
        *("http://127.0.0.1/a?b=1", "http://127.0.0.1/a?", "http://127.0.0.1/a#b"),
        *("http://127.0.0.1/a\r", "http://127..1/", f"http://{'a' * 64}.localhost/"),
    ],
    ids=lambda typed: ascii(typed)[:40],
)
def test_an_address_is_refused_and_no_folder_is_made(typed):
    with pytest.raises(aot.UsageError, match=r"be a store|supported store|an S3 address") as caught:
        open_store(typed, create=True)
    assert (os.listdir(), len(str(caught.value)) < 400) == ([], True)


@pytest.mark.parametrize("name", ["store ", "s3:/kernels", "~no-such-user"])
def test_a_folder_that_exists_is_taken_as_typed(name):
    os.makedirs(name)
    assert store_url(name) == store_url(os.path.abspath(name)) == os.path.abspath(name)


def test_a_name_too_long_for_the_file_system_is_a_store_error():
    with pytest.raises(aot.StoreError, match="name too long"):
        open_store("a" * 300, create=True)


@pytest.mark.parametrize(
    "ref",
    ["", "prod\n", " prod", "feature/x", "a?b", "a#b", "a%41", "prüd", "~", "..", "a" * 999, None],
    ids=lambda ref: ascii(ref)[:20],
)
def test_a_ref_is_refused(ref):
    for attempt in (lambda: aot.open(ref), lambda: tags.move(open_store("."), ref, "0" * 64)):
        with pytest.raises(aot.UsageError, match="cannot be a tag") as caught:
            attempt()
        assert len(str(caught.value)) < 400

"""What every kind of store must do."""

import os
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import aot
from aot.store import open_store


@pytest.fixture(params=["directory", "s3"])
def opener(request, tmp_path):
    """Opens stores that are side by side."""
    base = tmp_path
    if request.param == "s3":
        request.getfixturevalue("s3")
        base = f"s3://kernels/{uuid.uuid4().hex}"
    return lambda name: open_store(f"{base}/{name}", create=True)


@pytest.fixture
def store(opener):
    return opener("my störe")


def keys(store, prefix):
    return sorted(entry.key for entry in store.scan(prefix))


@pytest.mark.parametrize("data", [b"", b"\0\r\n\xff", os.urandom(3 << 20)], ids=len)
@pytest.mark.parametrize("key", ["a/b", "tags/v1.0+é &?#%41/current"])
def test_what_is_put_is_got_and_listed(store, key, data):
    store.put(key, b"before")
    store.put(key, data)
    assert store.get(key) == data
    (entry,) = store.scan(key.partition("/")[0] + "/")
    assert (entry.key, entry.size) == (key, len(data))
    assert abs(entry.modified - time.time()) < 600


def test_absent_is_none_even_for_a_keys_prefix(store):
    store.put("a/b/c", b"1")
    assert [store.get(key) for key in ("x", "a", "a/b", "a/b/c/d")] == [None] * 4
    assert keys(store, "x/") == []


def test_deleting_is_idempotent(store):
    store.put("a/b", b"1")
    store.delete("a/b")
    store.delete("a/b")
    assert (store.get("a/b"), keys(store, "a/")) == (None, [])


def test_a_listing_has_every_page_and_only_its_prefix(store, opener):
    store.page_size = 7
    wanted = sorted(f"a/{number % 3}/{number}" for number in range(40))
    store.each(lambda key: store.put(key, b"1"), [*wanted, "ab/1", "b/1"])
    opener("my störe2").put("a/other", b"1")
    assert keys(store, "a/") == wanted


def test_racing_writers_all_succeed_and_readers_see_one_whole_value(store):
    values = [bytes([number]) * 200_000 for number in range(8)]
    store.put("a/key", values[0])

    def race(value):
        store.put("a/key", value)
        return store.get("a/key")

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(race, values * 3)) <= set(values)
    assert keys(store, "a/") == ["a/key"]


@pytest.mark.parametrize("key", ["../out", "a/../../out", "/root", "a//b", "a/", "a\0b"])
def test_a_key_cannot_leave_the_store(store, key):
    for attempt in (
        lambda: store.put(key, b"1"),
        lambda: store.get(key),
        lambda: store.delete(key),
    ):
        with pytest.raises(aot.UsageError, match="is not a store key"):
            attempt()

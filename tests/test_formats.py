"""Stored formats. `formats/N` is what format N wrote, less its libraries, and must always open."""

import json
import random
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import aot
from aot.base.digests import canonical, digest
from aot.formats import checksummed
from aot.formats.index import decode_indexes, encode_indexes
from aot.store import open_store, releases, tags
from aot.store.build_logs import read_log
from aot.store.contents import Contents

FIXTURE = Path(__file__).parent / "formats" / "1"
(RELEASE,) = (path.name for path in (FIXTURE / "releases").iterdir())
(RECORD,) = (f"builds/{path.name}" for path in (FIXTURE / "builds").iterdir())
TAG = "tags/prod/current"
ODD_VALUES = [None, True, -1, 2**70, 1.5, "", "x", "../x", [], [[]], [1, 2], {}, {"a": 1}]


@pytest.fixture
def store(tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "store")
    return open_store(tmp_path / "store")


def put_index(store, document):
    data = canonical(document)
    store.put(releases.index_key(digest(data)), data)
    return digest(data)


def rewritten(indexes):
    data = encode_indexes(indexes)
    assert json.loads(data)["format"] == 5
    return decode_indexes(data, digest(data))


def test_format_1_opens_whole(store):
    kernels = aot.open("prod", store=store.url)
    assert (kernels.digest, list(kernels)) == (RELEASE, ["shift"])
    assert kernels.get("shift", step=2) is not kernels.get("shift", step=1)
    first, second, third = tags.history(store, "prod")
    assert (first.release, first.previous, first.rollback) == (RELEASE, None, False)
    assert (third.release, third.previous, third.rollback) == (RELEASE, second.release, True)
    record = read_log(store, RECORD)
    assert (record["state"], record["release"], record["compiled"]) == ("succeeded", RELEASE, 2)
    contents = Contents(store, RELEASE)
    assert [built.recipe.variant.values["step"] for built in contents.parts[0].variants] == [1, 2]
    sources = [
        releases.read_blob(store, RELEASE, *b) for b in contents.blobs() if b[0] == "sources"
    ]
    assert b"FACTOR = 2\n" in sources


def test_what_is_written_today_has_the_fields_of_format_1(store, project):
    project.edit("shift.yaml", "[float32, float64]\nparams: {step: 1}", "float32\n  step: [1, 2]")
    result = project.build(tag="prod")
    fresh = open_store(project.store)

    def outline(value):
        if isinstance(value, dict):
            return {key: outline(item) for key, item in value.items()}
        return [outline(item) for item in value[:1]] if isinstance(value, list) else None

    def documents(store, release, record):
        index = json.loads(store.get(releases.index_key(release)))
        tag = checksummed.decode(TAG, store.get(TAG)).header
        return [outline(document) for document in (index, tag, json.loads(store.get(record)))]

    *today, record = documents(fresh, result.release, f"builds/{result.id}.json")
    *first, first_record = documents(store, RELEASE, RECORD)
    (platform,) = today[0]["platforms"]
    assert [{"format": None, **platform}, today[1]] == first
    # Readers ignore the fields of a build's record that they do not know.
    assert {key: record[key] for key in first_record} == first_record
    assert rewritten([releases.read_index(store, RELEASE)]) == releases.read_indexes(store, RELEASE)


def test_format_2_opens_whole(tmp_path):
    store = open_store(FIXTURE.with_name("2"))
    (release,) = (path.name for path in Path(store.url, "releases").iterdir())
    assert list(aot.open(release, store=store.url, cache_dir=tmp_path)) == ["scale"]
    contents = Contents(store, release)
    assert [(part.platform.name, part.arch, len(part.variants)) for part in contents.parts] == [
        (platform, arch, 1)
        for platform in ("x86_64-cu12", "x86_64-cu13")
        for arch in ("host", "sm_90a")
    ]
    for kind, name in contents.blobs():
        assert kind == "libraries" or releases.read_blob(store, release, kind, name)
    assert rewritten(contents.indexes[::-1]) == contents.indexes


def test_format_4_opens_whole(tmp_path):
    store = open_store(FIXTURE.with_name("4"))
    (release,) = (path.name for path in Path(store.url, "releases").iterdir())
    assert list(aot.open(release, store=store.url, cache_dir=tmp_path)) == ["blend"]
    contents = Contents(store, release)
    (part,) = contents.parts
    present, absent = (variant.signature for variant in part.variants)
    assert str(absent) == (
        "(x: float32[m, 32] strides [stride, 1] pointer, outs[0]: float32[m, 32] out, "
        "outs[1]: float32[m, 32] strides [1, _] out, bias: None)"
    )
    assert [(arg.name, arg.value) for arg in present.derived] == [("rows", "m"), ("ld", "stride")]
    assert rewritten(contents.indexes) == contents.indexes


def test_the_needs_that_version_0_2_recorded_wrongly_are_corrected_once(store):
    index = json.loads(store.get(releases.index_key(RELEASE)))
    index["platform"] |= {"cuda": 12, "driver": "12.0", "tvm_ffi": "0.1.16"}
    (old,) = releases.read_indexes(store, put_index(store, index))
    assert (old.platform.driver, old.platform.tvm_ffi) == ("12.8", "0.1.11")
    later = old._replace(platform=old.platform._replace(tvm_ffi="0.1.16"))
    assert rewritten([later]) == [later]


@pytest.mark.parametrize("fault", ["none", "repeated", "other kernels"])
def test_platforms_that_contradict_each_other_are_refused(store, fault):
    index = json.loads(store.get(releases.index_key(RELEASE)))
    other = {"platform": {**index["platform"], "cuda": 12}, "kernels": []}
    platforms = {"none": [], "repeated": [index, index], "other kernels": [index, other]}[fault]
    with pytest.raises(aot.IntegrityError, match="malformed"):
        aot.open(put_index(store, {"format": 2, "platforms": platforms}), store=store.url)


def test_a_newer_format_is_refused_with_advice(store, monkeypatch):
    newer = put_index(store, {"format": 6, "anything": "else"})
    store.put(RECORD, b'{"format": 2}')
    with monkeypatch.context() as patch:
        patch.setattr(checksummed, "FORMAT", 2)
        for key in (TAG, "tags/prod/history/9"):
            checksummed.write(store, key, {})
    for read in (
        lambda: aot.open(newer, store=store.url),
        lambda: aot.open("prod", store=store.url),
        lambda: tags.history(store, "prod"),
        lambda: read_log(store, RECORD),
    ):
        with pytest.raises(aot.CompatibilityError, match=r"has format [26].*Upgrade cute-aot"):
            read()


@pytest.mark.parametrize("key", [TAG, releases.index_key(RELEASE)])
def test_any_damage_to_a_tag_or_an_index_is_an_integrity_error_that_names_it(store, key, tmp_path):
    rng, original = random.Random(1), store.get(key)
    for turn in range(300):
        data, at = bytearray(original), rng.randrange(len(original))
        if turn % 3 == 0:
            data[at] ^= 1 << rng.randrange(8)
        else:
            data[at:] = rng.randbytes(rng.randrange(9)) + b"!" if turn % 3 == 1 else b""
        Path(store.url, key).write_bytes(data)
        with pytest.raises(aot.IntegrityError, match=key):
            aot.open("prod", store=store.url, cache_dir=tmp_path / "cache")


def mutated(rng, value):
    """`value` with one part, at any depth, replaced or removed."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.12:
        return rng.choice(ODD_VALUES)
    copy = type(value)(value)
    place = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if rng.random() < 0.1:
        del copy[place]
    else:
        copy[place] = mutated(rng, copy[place])
    return copy


def test_malformed_content_with_a_right_digest_raises_only_our_errors(store, tmp_path):
    rng, x = random.Random(2), np.zeros(4, np.float32)
    index = json.loads(store.get(releases.index_key(RELEASE)))
    tag = checksummed.decode(TAG, store.get(TAG)).header
    opened = 0
    for _ in range(600):
        body = canonical(mutated(rng, tag)) + b"\n"
        Path(store.url, TAG).write_bytes(digest(body).encode() + b"\n" + body)
        changed = {**index, "kernels": mutated(rng, index["kernels"])}
        for ref in ("prod", put_index(store, rng.choice([changed, mutated(rng, index)]))):
            with suppress(aot.AotError):
                kernels = aot.open(ref, store=store.url, cache_dir=tmp_path / "cache")
                opened += 1
                kernels.get("shift", step=1)(x, x)
    assert 10 < opened < 600

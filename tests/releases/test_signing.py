"""With AOT_TRUSTED_KEYS, only what a trusted key signed is loaded."""

import shutil
import sys
import time
import uuid
from pathlib import Path

import pytest
from projects import damage, python, run
from signing_keys import make_key, ssh_keygen

import aot
from aot.formats import checksummed
from aot.releases import gc
from aot.releases.copying import export
from aot.store import open_store, tags

TAG = "tags/prod/current"


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """The trusted key, and another."""
    folder = tmp_path_factory.mktemp("keys")
    return make_key(folder / "key"), make_key(folder / "other")


@pytest.fixture
def signed(project, pair, command, monkeypatch):
    """The project, in which `prod` has been signed at 31 and then at 35. `replay` is the first."""
    project.key, project.other = pair
    command("tag", "prod", project.releases[1], "--sign", project.key)
    project.replay = (project.store / TAG).read_bytes()
    command("tag", "prod", project.releases[2], "--sign", project.key)
    monkeypatch.setenv("AOT_TRUSTED_KEYS", f"{project.key}.pub")
    monkeypatch.setenv("AOT_CACHE_DIR", str(project.cache))
    project.files = open_store(project.store)
    return project


def stored(project, pattern, number=2):
    return next((project.store / "releases" / project.releases[number]).glob(pattern))


def rewrite_tag(project, source=TAG, **changes):
    """Write `prod` with a right checksum, from the record at `source` and its signature."""
    header, signature = checksummed.decode(source, project.files.get(source))
    checksummed.write(project.files, TAG, header | changes, signature)


def refused(project, message, ref="prod", error=aot.IntegrityError):
    with pytest.raises(error, match=message):
        project.shifted(ref)


def test_a_signed_release_opens_by_tag_by_digest_and_offline(signed):
    release = signed.releases[2]
    assert [signed.shifted(ref) for ref in ("prod", release, release[:8])] == [35] * 3
    shutil.rmtree(signed.store)
    for ref in ("prod", release, release[:8]):
        signed.open(ref, offline=True).preload()


def test_ssh_keygen_verifies_what_was_signed(signed):
    (allowed := signed.root / "allowed").write_text(f"ci {Path(f'{signed.key}.pub').read_text()}")
    _, line, signature = signed.files.get(TAG).split(b"\n", 2)
    (signed.root / "tag.sig").write_bytes(signature)
    for namespace, file, message in [
        ("cute-aot-release", stored(signed, "*.sig"), stored(signed, "index.json").read_bytes()),
        ("cute-aot-tag", signed.root / "tag.sig", line + b"\n"),
    ]:
        words = "-Y", "verify", "-f", allowed, "-I", "ci", "-n", namespace, "-s", file
        done = [ssh_keygen(*words, message=text).returncode for text in (message, message + b" ")]
        assert done == [0, 255]


def test_what_ssh_keygen_signed_is_loaded(signed):
    sign = "-Y", "sign", "-f", signed.key, "-n"
    ssh_keygen(*sign, "git", stored(signed, "index.json", 0))
    refused(signed, "does not match its signature", signed.releases[0])
    stored(signed, "*.sig", 0).unlink()
    ssh_keygen(*sign, "cute-aot-release", stored(signed, "index.json", 0))
    move = tags.move(signed.files, "prod", signed.releases[0])
    line = signed.files.get(TAG).partition(b"\n")[2]
    signature = ssh_keygen(*sign, "cute-aot-tag", message=line).stdout
    checksummed.write(signed.files, TAG, move._asdict(), signature)
    assert signed.shifted("prod") == 21


@pytest.mark.parametrize("pattern", ["index.json", "libraries/*"])
def test_an_altered_index_or_library_is_refused(signed, pattern):
    shutil.copy(stored(signed, pattern, 0), path := stored(signed, pattern))
    refused(signed, f"{path.name} is damaged: its digest is")


def test_a_release_needs_its_own_signature_even_by_digest(signed, command):
    refused(signed, "release .* is not signed", signed.releases[0])
    refused(signed, "release .* is not signed", signed.releases[0][:8])
    signature = stored(signed, "*.sig")
    shutil.copy(stored(signed, "*.sig", 1), signature)
    refused(signed, "release .* does not match its signature")
    signature.write_bytes(signature.read_bytes()[:100])
    refused(signed, "release .* has a damaged signature")
    fingerprint = command("sign", signed.releases[2], "--key", signed.other)["keys"][0]
    refused(signed, f"is signed by another key, {fingerprint}".replace("+", r"\+"))
    signature.unlink()
    refused(signed, "release .* is not signed")
    assert not list(signed.cache.glob("v1/*.so"))


def test_a_tag_that_is_altered_unsigned_or_anothers_is_refused(signed, command):
    rewrite_tag(signed, release=signed.releases[1])
    refused(signed, "the tag 'prod' .* does not match its signature")
    assert "no longer signed" in command("tag", "prod", signed.releases[2])["stderr"]
    refused(signed, "the tag 'prod' .* is not signed")
    command("tag", "prod", signed.releases[2], "--sign", signed.other)
    refused(signed, "the tag 'prod' .* is signed by another key")
    assert "another key" in str(command("doctor", "prod", status=1)["checks"][-1])


def test_a_signed_value_of_another_tag_is_refused(signed, command):
    command("tag", "canary", signed.releases[0], "--sign", signed.key)
    signed.files.put(TAG, signed.files.get("tags/canary/current"))
    refused(signed, "it holds the entry of 'tags/canary/current'")
    rewrite_tag(signed, "tags/canary/current")
    refused(signed, "does not match its signature: one was altered, or copied from elsewhere")


def test_a_replay_is_refused_even_after_the_tag_was_absent(signed, command):
    assert signed.shifted("prod") == 35
    signed.files.delete(TAG)
    refused(signed, "has no tag", error=aot.NotFoundError)
    signed.files.put(TAG, signed.replay)
    refused(signed, f"set back to an older signed value: release {signed.releases[1][:12]}")
    rewrite_tag(signed, time=time.time())
    refused(signed, "does not match its signature")
    # The key's owner can make that release the newest value.
    signed.files.put(TAG, signed.replay)
    command("tag", "prod", signed.releases[1], "--sign", signed.key)
    assert signed.shifted("prod") == 31


def test_a_real_rollback_works_but_signs_no_release_that_was_never_signed(signed, command):
    assert signed.shifted("prod") == 35
    command("tag", "prod", "prod", "--sign", signed.key)
    command("rollback", "prod", "--sign", signed.key)
    assert signed.shifted("prod") == 31

    for number in (0, 2):
        tags.move(signed.files, "prod", signed.releases[number])
    error = command("rollback", "prod", "--sign", signed.key, status=1)["error"]
    assert f"release {signed.releases[0][:12]} in {signed.store} is not signed" in error
    tags.move(signed.files, "prod", signed.releases[0])
    move = "tag", "prod", signed.releases[2], "--keep-rest", "--sign", signed.key
    assert "--keep-rest would sign its kernels" in command(*move, status=1)["error"]
    assert tags.current(signed.files, "prod") == signed.releases[0]


def test_a_time_in_the_future_is_signed_only_after_a_trusted_one(signed, command, monkeypatch):
    rewrite_tag(signed, time=time.time() + 86400)
    assert "dated in the future" in command("sign", "prod", "--key", signed.key, status=1)["error"]
    assert command("tag", "prod", "prod", "--sign", signed.key)["time"] <= time.time()

    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda real=time.time: real() + 86400)
        command("tag", "prod", "prod", "--sign", signed.key)
    assert signed.shifted("prod") == 35
    command("rollback", "prod", "--sign", signed.key)
    assert signed.shifted("prod") == 31


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{new}.json", "release .* in the cache at .* is damaged"),
        ("{library}", "the library .* in the cache at .* is damaged"),
        ("{new}.sig", "release .* in the cache at .* does not match its signature"),
        ("*.seen", "in the cache at .* the copy of tags/prod/current is damaged"),
        ("*.tag", "says that the tag 'prod' names release .* which is not the signed value"),
    ],
)
def test_a_tampered_cache_is_refused_offline_and_repaired_online(signed, pattern, message):
    old, new = signed.releases[1:]
    assert (signed.shifted(old), signed.shifted("prod")) == (31, 35)
    name = pattern.format(new=new, library=stored(signed, "libraries/*").name)
    (path,) = signed.cache.glob(f"v1/{name}")
    if path.suffix in (".sig", ".tag"):
        path.unlink()
        path.write_text(old if path.suffix == ".tag" else path.with_stem(old).read_text())
    else:
        damage(path)
    signed.store.rename(signed.root / "away")
    with pytest.raises(aot.AotError, match=message):
        signed.open("prod", offline=True).preload()
    (signed.root / "away").rename(signed.store)
    assert signed.shifted("prod") == 35


def test_a_cache_that_was_filled_without_the_setting_is_not_trusted(signed, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("AOT_TRUSTED_KEYS")
        assert (signed.shifted("prod"), signed.shifted(signed.releases[0])) == (35, 21)
    shutil.rmtree(signed.store)
    refused(signed, "Run `aot fetch prod` with AOT_TRUSTED_KEYS set")
    with pytest.raises(aot.StoreError, match=r"the signature of release .* is not in the cache"):
        signed.open(signed.releases[0], store="http://127.0.0.1:1", offline=True)


def test_the_warm_fallback_is_only_ever_a_signed_value_of_the_tag(signed, command):
    command("tag", "canary", signed.releases[0], "--sign", signed.key)
    assert (signed.shifted("canary"), signed.shifted("prod")) == (21, 35)
    command("tag", "prod", signed.releases[1], "--sign", signed.key)
    signed.open("prod")
    shutil.rmtree(signed.store)
    with pytest.warns(RuntimeWarning, match="the cache lacks"):
        assert signed.shifted("prod") == 35
    (warm,) = signed.cache.glob("v1/*.warm")
    warm.unlink()
    warm.write_text(signed.releases[0])
    assert signed.open("prod", offline=True).digest == signed.releases[1]


def test_keys_rotate_with_no_host_left_behind(signed, command, monkeypatch):
    def trusting(key):
        monkeypatch.setenv("AOT_TRUSTED_KEYS", f"{key}.pub")
        return signed

    assert signed.shifted("prod") == 35
    refused(trusting(signed.other), "signed by another key")
    command("sign", "prod", "--key", signed.other)
    assert [trusting(key).shifted("prod") for key in (signed.other, signed.key)] == [35, 35]
    command("tag", "prod", signed.releases[0], "--sign", signed.key, "--sign", signed.other)
    assert [trusting(key).shifted("prod") for key in (signed.key, signed.other)] == [21, 21]
    command("tag", "prod", signed.releases[1], "--sign", signed.key)
    refused(trusting(signed.other), "signed by another key")


def test_a_file_that_trusts_nothing_loads_nothing_even_from_a_warm_cache(signed, monkeypatch):
    assert signed.shifted("prod") == 35
    monkeypatch.setenv("AOT_TRUSTED_KEYS", str(file := signed.root / "trusted"))
    for ref in ("prod", signed.releases[2]):
        refused(signed, "cannot read the file", ref, aot.UsageError)
    file.touch()
    refused(signed, "has no Ed25519 key", error=aot.UsageError)
    file.write_text(f'ci valid-before="20200101" {Path(f"{signed.key}.pub").read_text()}')
    refused(signed, "limits to other times or namespaces")


def test_a_host_with_no_cache_loads_and_is_told_that_replays_pass(signed):
    signed.cache.touch()
    with pytest.warns(RuntimeWarning, match="a replay of the tag 'prod' would go unnoticed"):
        assert signed.shifted("prod") == 35


def test_a_build_reads_its_key_first_and_signs(signed, command):
    builds = set((signed.store / "builds").iterdir())
    command("build", signed.folder, "--sign", signed.root / "absent", status=2)
    assert set((signed.store / "builds").iterdir()) == builds
    signed.build(sign=signed.key)
    assert signed.shifted() == 35
    # A build that moves nothing leaves the signature.
    assert (signed.build().warnings, signed.shifted()) == ([], 35)


def test_signatures_survive_exports_copies_and_gc(signed, command, s3, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda real=time.time: real() + 100 * 86400)
        removed = gc.collect(signed.files, gc.Policy(releases=True, keep=2), apply=True).releases
    assert removed == signed.releases[:1]
    assert signed.shifted(signed.releases[1]) == 31

    copy = shutil.copytree(signed.store, signed.root / "copy")
    for place in (f"s3://kernels/{uuid.uuid4().hex}", signed.root / "export"):
        assert "'latest' is not signed" in command("export", "prod", place)["warnings"][0]
        signed.store = place
        assert signed.shifted("prod") == 35
        refused(signed, "the tag 'latest' .* is not signed", "latest")
    assert signed.open("prod", store=copy).digest == signed.releases[2]


def test_an_export_is_signed_alike_each_time(signed):
    first, second = (signed.root / name for name in "ab")
    for folder in (first, second):
        assert export(signed.files, "prod", str(folder), signed.other)["warnings"] == []
    assert run(["diff", "-r", first, second]).returncode == 0
    assert signed.open("prod", store=first).digest == signed.releases[2]
    export(signed.files, signed.releases[0], str(signed.root / "c"), signed.key)
    assert signed.open(store=signed.root / "c").digest == signed.releases[0]


def test_run_starts_no_program_on_an_unsigned_release(signed, recording, command):
    release = aot.build.build(recording.record, store=signed.store, tag="recorded").release
    start = [sys.executable, "-m", "aot", "run", "--store", signed.store, "--release"]
    for ref in ("recorded", release):
        done = run([*start, ref, "--", "echo", "started"])
        assert (done.returncode, done.stdout, "is not signed" in done.stderr) == (1, "", True)
    command("sign", "recorded", "--key", signed.key)
    done = run([*start, "recorded", "--on-miss", "error", "--", sys.executable, recording.program])
    assert done.stdout.split() == ["1.0", "2.0"], done.stderr


def test_without_the_setting_the_loader_imports_and_reads_nothing_more(signed):
    code = """
        import sys, aot
        read = []
        sys.addaudithook(lambda event, args: event == "open" and read.append(str(args[0])))
        aot.open("prod", store=sys.argv[1]).preload()
        words = "cryptography", ".trust", ".signing", ".sshsig", ".keys", ".sig", ".seen"
        print(sum(name.endswith(words) for name in (*sys.modules, *read)))
    """
    assert python(code, signed.store, AOT_TRUSTED_KEYS="") == "0"
    assert int(python(code, signed.store)) >= 7


def test_with_the_setting_and_without_the_extra_nothing_loads(signed):
    code = (
        "import sys, aot; sys.modules['cryptography'] = None; aot.open('prod', store=sys.argv[1])"
    )
    done = run([sys.executable, "-c", code, signed.store])
    assert "UsageError: signing and AOT_TRUSTED_KEYS need cryptography" in done.stderr


@pytest.mark.parametrize("ref", ["prod", "latest"])
def test_a_wheel_carries_its_signatures(signed, command, ref):
    options = ["--sign", signed.key] * (ref == "latest")
    done = command("export", "prod", signed.root / "dist", "--wheel", *options)
    assert ("'latest' is not signed" in done["stderr"]) == (ref == "prod")
    shutil.unpack_archive(done["wheels"][0]["path"], signed.root / "site", "zip")
    (signed.store,) = (signed.root / "site/cute_aot_releases").iterdir()
    assert signed.shifted(ref) == 35

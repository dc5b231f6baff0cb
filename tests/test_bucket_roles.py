"""The bucket policy's roles for the drop-in cache, signing and gc, enforced by a real S3 server."""

import json

import pytest
from projects import ROOT, run
from services import S3
from system_programs import need

import aot
from aot.cli.main import main
from aot.formats.entries import code_key
from aot.store import open_store, releases, tags

STORE, ROLES = "s3://kernels/main", ("jit", "signer", "gc", "loader")


def test_each_role_can_do_its_job_and_not_anothers(project, tmp_path, monkeypatch):
    s3 = S3(tmp_path / "s3", ROLES)
    policy = json.loads((ROOT / "deploy/bucket-policy.json").read_text())
    # SeaweedFS has users instead of roles, and takes a principal as plain text.
    for rule in policy["Statement"]:
        rule["Principal"] = rule["Principal"]["AWS"].replace("111122223333:role/aot-", "*:user/")

    def become(role):
        for name, value in s3.env(role).items():
            monkeypatch.setenv(name, value)
        return open_store(STORE)

    key, entry, unused = tmp_path / "key", code_key("0" * 64), releases.index_key("1" * 64)
    assert not run([need("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", key]).returncode
    try:
        s3.start()
        s3.client().put_bucket_policy(Bucket="kernels", Policy=json.dumps(policy))
        for planted in (unused, releases.blob_key("1" * 64, "libraries", "2" * 64)):
            become("admin").put(planted, b"{}")
        project.edit("shift.yaml", ", float64]", "]")
        release = project.build(store=STORE).release

        become("signer")
        assert main(["sign", release, "--key", str(key), "--store", STORE]) == 0
        assert main(["tag", "prod", release, "--sign", str(key), "--store", STORE]) == 0
        become("loader")
        with monkeypatch.context() as patch:
            patch.setenv("AOT_TRUSTED_KEYS", f"{key}.pub")
            project.open("prod", store=STORE).preload()

        store = become("jit")
        assert (store.get(entry), tags.current(store, "prod")) == (None, release)
        store.put(entry, b"x")
        assert store.get(entry) == b"x"

        for role, refused in [
            ("jit", "cache/objects/x"),
            ("jit", releases.index_key(release)),
            ("jit", releases.signature_key(release)),
            ("jit", "tags/prod/current"),
            ("signer", releases.index_key(release)),
            ("signer", entry),
            ("loader", entry),
            ("gc", "tags/prod/current"),
            ("gc", entry),
        ]:
            with pytest.raises(aot.StoreError, match="403"):
                become(role).put(refused, b"x")
        for role, refused in [("gc", "tags/prod/current"), ("signer", unused), ("jit", entry)]:
            with pytest.raises(aot.StoreError, match="403"):
                become(role).delete(refused)

        become("gc")
        with monkeypatch.context() as patch:
            patch.setattr("aot.releases.gc._LEAST_CLAIM_SECONDS", -5)
            days = (f"--{what}-days=0" for what in ("cache", "record", "release"))
            assert main(["gc", "--apply", "--releases", *days, "--store", STORE]) == 0
        store = become("admin")
        assert (store.get(entry), store.get(unused)) == (None, None)
        assert not list(store.scan("gc/removals/"))
        assert main(["audit", "prod", "--store", STORE]) == 0
    finally:
        s3.stop()

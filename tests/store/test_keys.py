"""Key files as people have them, and signatures that OpenSSH agrees with."""

import os
import pty
import random
import subprocess
import sys
from pathlib import Path

import pytest
from projects import run
from signing_keys import make_key, ssh_keygen
from system_programs import need

import aot
from aot.store import keys, sshsig

NAMESPACE = "cute-aot-tag"


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    return make_key(tmp_path_factory.mktemp("keys") / "key")


@pytest.fixture(scope="module")
def ecdsa(key):
    return make_key(key.with_name("ecdsa"), kind="ecdsa")


@pytest.fixture
def trusted(key, ecdsa, tmp_path):
    """Reads a file of trusted keys, in which KEY and ECDSA stand for the public keys."""

    def read(text):
        for name, path in (("KEY", key), ("ECDSA", ecdsa)):
            text = text.replace(f"<{name}>", Path(f"{path}.pub").read_text().strip())
        (tmp_path / "trusted").write_bytes(text.encode())
        return keys.read_trusted(str(tmp_path / "trusted"))

    return read


@pytest.mark.parametrize(
    "text",
    [
        "<KEY>",
        "\ufeff# Release keys\r\n\r\n  <KEY>  \r\n",
        "<ECDSA>\n<KEY>\n",
        'restrict,command="echo \\"ssh-ed25519 AAAA\\" x",from="10.0.0.0/8" <KEY>\n',
        "ssh-admin@example.com,*@ci\t<KEY>\n",
        'ci namespaces="git,cute-aot-*",valid-after="20200101Z",valid-before="29990101" <KEY>',
        'ci valid-after="20200101UTC",valid-before="299901010000utc" <KEY>',
    ],
)
def test_a_trusted_key_is_read(key, trusted, text):
    (found,) = trusted(text)
    assert (found.public, found.allows(NAMESPACE)) == (keys.read_private(key).public, True)


@pytest.mark.parametrize(
    "options",
    [
        'ci namespaces="git"',
        'ci namespaces="cute-aot-[t]ag"',
        'ci NAMESPACES="*,!cute-aot-tag"',
        'ci valid-before="202001011200Z"',
        'ci valid-after="29990101"',
        'expiry-time="20200101120000"',
    ],
)
def test_a_keys_limits_are_obeyed(trusted, options):
    assert not trusted(f"{options} <KEY>")[0].allows(NAMESPACE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no Ed25519 key"),
        ("# <KEY>\n", "has no Ed25519 key"),
        ("<ECDSA>\n* cert-authority <KEY>", "has no Ed25519 key"),
        ("<KEY>\nssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA==", "line 2 of .* is malformed"),
        ("<KEY> <KEY>", "line 1 of .* on each line"),
        ("# Keys\n<ECDSA><KEY>", "line 2 of"),
        ("<KEY>\\n<KEY>", "line 1 of"),
        ("@revoked * <KEY>", "line 1 of"),
        ('ci valid-before="tomorrow" <KEY>', "line 1 of"),
        ("<html>Not found</html>", "line 1 of"),
    ],
)
def test_a_file_that_trusts_nothing_clearly_is_refused(trusted, text, message):
    with pytest.raises(aot.UsageError, match=message):
        trusted(text)


def test_a_file_of_the_wrong_kind_is_refused_and_no_secret_is_shown(key, ecdsa, tmp_path):
    secret = key.read_text()
    (tmp_path / "cut").write_text(secret[:150] + secret[-40:])
    for read, path, message in [
        (keys.read_trusted, tmp_path / "absent", "cannot read .* No such file"),
        (keys.read_trusted, tmp_path, "cannot read .* Is a directory"),
        (keys.read_trusted, key, "is a private key"),
        (keys.read_private, "", "cannot read the signing key"),
        (keys.read_private, f"{key}.pub", "is not a private key"),
        (keys.read_private, ecdsa, "is not an Ed25519 key"),
        (keys.read_private, tmp_path / "cut", "it is damaged"),
        (keys.read_private, secret, "by its path, and not by its content"),
    ]:
        with pytest.raises(aot.UsageError, match=message) as caught:
            read(str(path))
        assert secret.splitlines()[2] not in str(caught.value)


def test_a_private_key_survives_a_ci_secret_or_comes_from_openssl(key, tmp_path):
    (tmp_path / "pasted").write_bytes(key.read_bytes().strip().replace(b"\n", b"\r\n"))
    assert keys.read_private(tmp_path / "pasted").public == keys.read_private(key).public
    run([need("openssl"), "genpkey", "-algorithm", "ed25519", "-out", tmp_path / "pem"])
    assert sshsig.sign(*keys.read_private(tmp_path / "pem"), NAMESPACE, b"").covers(NAMESPACE, b"")
    public = run([need("openssl"), "pkey", "-in", tmp_path / "pem", "-pubout"]).stdout
    (tmp_path / "trusted").write_text(public + Path(f"{key}.pub").read_text())
    expected = [keys.read_private(one).public for one in (tmp_path / "pem", key)]
    assert [one.public for one in keys.read_trusted(str(tmp_path / "trusted"))] == expected


def test_a_passphrase_comes_from_the_environment_or_the_terminal(tmp_path, monkeypatch):
    key = make_key(tmp_path / "key", "-a", 1, passphrase="sésame ouvre")
    with pytest.raises(aot.UsageError, match=r"has a passphrase\. Set AOT_SIGNING_PASSPHRASE"):
        keys.read_private(key)

    ours, theirs = pty.openpty()
    code = "import sys; from aot.store import keys; keys.read_private(sys.argv[1])"
    streams = {"stdin": theirs, "stderr": theirs, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", code, key], **streams) as process:
        prompt = os.read(ours, 1000)
        os.write(ours, "sésame ouvre\n".encode())
    os.close(ours)
    os.close(theirs)
    assert (prompt.startswith(b"Passphrase for"), process.returncode) == (True, 0)

    monkeypatch.setenv("AOT_SIGNING_PASSPHRASE", "wrong")
    with pytest.raises(aot.UsageError, match="the passphrase is wrong"):
        keys.read_private(key)
    monkeypatch.setenv("AOT_SIGNING_PASSPHRASE", "sésame ouvre")
    assert (
        sshsig.fingerprint(keys.read_private(key).public).encode() in ssh_keygen("-lf", key).stdout
    )


def test_a_signature_is_ssh_keygens_byte_for_byte(key):
    theirs = ssh_keygen("-Y", "sign", "-f", key, "-n", NAMESPACE, message=b"text").stdout
    assert sshsig.sign(*keys.read_private(key), NAMESPACE, b"text").encode() == theirs
    short = ssh_keygen(
        "-Y", "sign", "-f", key, "-n", NAMESPACE, "-Ohashalg=sha256", message=b"text"
    )
    (found,) = sshsig.decode(short.stdout.replace(b"\n", b"\r\n"))
    attempts = (NAMESPACE, b"text"), (NAMESPACE, b"other"), ("git", b"text")
    assert [found.covers(*attempt) for attempt in attempts] == [True, False, False]


def test_no_damage_to_a_signature_passes_or_raises(key):
    signature, rng = sshsig.sign(*keys.read_private(key), NAMESPACE, b"text"), random.Random(0)
    for position in range(len(signature.encode())):
        data = bytearray(signature.encode())
        data[position] = rng.randrange(256)
        for text in (bytes(data), bytes(data[:position] + data[position + 4 :])):
            for found in sshsig.decode(text):
                assert found == signature or not found.covers(NAMESPACE, b"text")

"""Keys and signatures made by OpenSSH's own ssh-keygen."""

import subprocess

from system_programs import need


def ssh_keygen(*words, message=b""):
    command = [need("ssh-keygen"), *map(str, words)]
    return subprocess.run(command, input=message, capture_output=True, timeout=60)


def make_key(path, *options, passphrase="", kind="ed25519"):
    """Writes `path` and `path.pub`, and returns `path`."""
    done = ssh_keygen("-t", kind, "-N", passphrase, "-C", "bob's \"key", "-f", path, *options)
    assert done.returncode == 0, done.stderr
    return path

"""Read private keys, and files of trusted public keys in any of OpenSSH's line formats."""

import base64
import fnmatch
import os
import re
import sys
import time
from collections.abc import Callable
from datetime import datetime, timezone
from typing import NamedTuple

from aot.base.atomic import describe
from aot.errors import UsageError
from aot.store import sshsig

TRUSTED_KEYS, PASSPHRASE = "AOT_TRUSTED_KEYS", "AOT_SIGNING_PASSPHRASE"
_MAKE_ONE = "Make a pair with `ssh-keygen -t ed25519`."

_QUOTED = r'"(?:\\.|[^"\\])*"'
# Principals and options, then the key's type and the key. A comment may follow.
_KEY_LINE = re.compile(
    rf'((?:(?:[^\s"]|{_QUOTED})+\s+){{0,2}}?)((?:ssh|ecdsa|sk)-\S+)\s+(AAAA\S+)(?:\s|$)'
)
_NEXT_KEY = re.compile(r"(ssh|ecdsa|sk)-\S+\s+AAAA")
# An Ed25519 public key as OpenSSL writes it. Its first 12 bytes name the type.
_PEM_KEY = re.compile(r"-+BEGIN PUBLIC KEY-+\s+MCowBQYDK2VwAyEA([\w+/]{43}=)\s+-+END PUBLIC KEY-+")
_OPTION = re.compile(rf"([^\s,=]+)(?:=({_QUOTED}|[^\s,]*))?")


class PrivateKey(NamedTuple):
    public: bytes  # in SSH's wire format
    sign: Callable[[bytes], bytes]


class TrustedKey(NamedTuple):
    public: bytes
    namespaces: tuple[str, ...] = ("*",)  # OpenSSH's patterns, of which `!` negates one
    valid_after: float = float("-inf")
    valid_before: float = float("inf")

    def allows(self, namespace: str) -> bool:
        # To OpenSSH, a bracket is no wildcard.
        patterns = (one for one in self.namespaces if "[" not in one)
        matches = [one for one in patterns if fnmatch.fnmatch(namespace, one.removeprefix("!"))]
        is_named = bool(matches) and not any(one.startswith("!") for one in matches)
        return is_named and self.valid_after <= time.time() <= self.valid_before


def read_trusted(path: str) -> list[TrustedKey]:
    """Read lines of a `.pub`, `authorized_keys` or `allowed_signers` file, and PEM public keys.

    Keys of other types and certificate authorities are skipped. Raises `UsageError` if the file is
    unreadable, has a line that is no key, or has no Ed25519 key.
    """
    what, keys = f"{path}, which {TRUSTED_KEYS} names,", []
    text = _read(path, f"the file that {TRUSTED_KEYS} names").decode("utf-8-sig", "replace")
    if "PRIVATE KEY-----" in text:
        raise UsageError(f"{what} is a private key. Name its .pub file, and keep this one secret.")
    for number, line in enumerate(map(str.strip, _PEM_KEY.sub(_as_line, text).split("\n")), 1):
        try:
            if line and not line.startswith("#") and (key := _parse_line(line)):
                keys.append(key)
        except ValueError:
            raise UsageError(
                f"line {number} of {what} is malformed. Write one `ssh-ed25519 AAAA...` on each "
                "line, as in a .pub, authorized_keys or allowed_signers file."
            ) from None
    if not keys:
        raise UsageError(f"{what} has no Ed25519 key, so nothing can be loaded. {_MAKE_ONE}")
    return keys


def _as_line(pem: re.Match[str]) -> str:
    public = base64.b64encode(sshsig.pack(sshsig.KEY_TYPE, base64.b64decode(pem[1])))
    return f"ssh-ed25519 {public.decode()}" + "\n" * pem[0].count("\n")


def _parse_line(line: str) -> TrustedKey | None:
    match = _KEY_LINE.match(line)
    # A marker such as `@revoked` belongs to known_hosts, and must not pass for a principal.
    # OpenSSH takes a second key for a comment, so it can be neither trusted nor passed over.
    if not match or line.startswith("@") or _NEXT_KEY.search(line, match.start(3)):
        raise ValueError(line)
    options = {name.lower(): value.strip('"') for name, value in _OPTION.findall(match[1])}
    if match[2].encode() != sshsig.KEY_TYPE or "cert-authority" in options:
        return None
    key = TrustedKey(base64.b64decode(match[3], validate=True))
    key_type, raw = sshsig.unpack(key.public)
    if (key_type, len(raw)) != (sshsig.KEY_TYPE, 32):
        raise ValueError(line)
    if "namespaces" in options:
        key = key._replace(namespaces=tuple(options["namespaces"].split(",")))
    if "valid-after" in options:
        key = key._replace(valid_after=_parse_time(options["valid-after"]))
    for name in options.keys() & {"valid-before", "expiry-time"}:
        key = key._replace(valid_before=min(key.valid_before, _parse_time(options[name])))
    return key


def _parse_time(text: str) -> float:
    """Read YYYYMMDD[HHMM[SS]], which is local time unless Z or UTC follows."""
    if not (match := re.fullmatch(r"(\d{8}|\d{12}|\d{14})(Z|UTC)?", text.upper())):
        raise ValueError(text)
    moment = datetime.strptime(match[1].ljust(14, "0"), "%Y%m%d%H%M%S")
    return moment.replace(tzinfo=timezone.utc if match[2] else None).timestamp()


def read_private(path: str | os.PathLike[str]) -> PrivateKey:
    """Read an Ed25519 key in OpenSSH's format or in PKCS #8. Raises `UsageError`."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    data = _read(path, "the signing key").replace(b"\r\n", b"\n")
    if b"PRIVATE KEY-----" not in data:
        raise UsageError(f"{path} is not a private key. Name the file without .pub. {_MAKE_ONE}")
    is_openssh = b"OPENSSH PRIVATE KEY" in data
    load = serialization.load_ssh_private_key if is_openssh else serialization.load_pem_private_key
    passphrase = None
    try:
        try:
            key = load(data, None)
        except (TypeError, ValueError) as error:
            # The class of this error depends on the format and on the version of cryptography.
            if "password" not in str(error).lower():
                raise
            passphrase = _passphrase(path)
            key = load(data, passphrase)
    except UsageError:
        raise
    except (TypeError, ValueError, UnsupportedAlgorithm) as error:
        cause = "the passphrase is wrong, or it is damaged" if passphrase else "it is damaged"
        if isinstance(error, UnsupportedAlgorithm):
            cause = f"it is of a kind that is not supported ({error})"
        raise UsageError(f"cannot use the signing key {path}: {cause}.") from None
    if not isinstance(key, Ed25519PrivateKey):
        raise UsageError(f"{path} is not an Ed25519 key. {_MAKE_ONE}")
    return PrivateKey(sshsig.pack(sshsig.KEY_TYPE, key.public_key().public_bytes_raw()), key.sign)


def _passphrase(path: str | os.PathLike[str]) -> bytes:
    import getpass

    text = os.environ.get(PASSPHRASE)
    if not text and sys.stdin and sys.stdin.isatty():
        try:
            text = getpass.getpass(f"Passphrase for {path}: ")
        except EOFError:
            text = None
    if not text:
        raise UsageError(f"{path} has a passphrase. Set {PASSPHRASE}, or run this at a terminal.")
    return os.fsencode(text)


def _read(path: str | os.PathLike[str], what: str) -> bytes:
    name = os.fspath(path)
    # The message would otherwise print a secret that was given in place of its file.
    if "PRIVATE KEY" in name or "\n" in name.strip() or "\0" in name:
        raise UsageError(f"{what} must be given by its path, and not by its content.")
    try:
        with open(os.path.expanduser(name), "rb") as file:
            return file.read()
    except OSError as error:
        raise UsageError(f"cannot read {what}, {name!r:.200}: {describe(error)}.") from None

"""Ed25519 signatures in OpenSSH's format (PROTOCOL.sshsig), as `ssh-keygen -Y sign` writes them."""

import base64
import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from aot.errors import UsageError

try:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
except ModuleNotFoundError:
    raise UsageError(
        "signing and AOT_TRUSTED_KEYS need cryptography. "
        "Install cute-aot with its `signing` extra: pip install '.[signing]'."
    ) from None

KEY_TYPE = b"ssh-ed25519"
_MAGIC, _VERSION = b"SSHSIG", b"\0\0\0\1"
_BEGIN, _END = b"-----BEGIN SSH SIGNATURE-----", b"-----END SSH SIGNATURE-----"
_LINE = 70


class SshSignature(NamedTuple):
    """The fields of a signature, in their stored order. `key` is in SSH's wire format."""

    key: bytes
    namespace: bytes
    reserved: bytes
    hash_name: bytes
    value: bytes

    def encode(self) -> bytes:
        text = base64.b64encode(_MAGIC + _VERSION + pack(*self))
        lines = (text[start : start + _LINE] for start in range(0, len(text), _LINE))
        return b"\n".join([_BEGIN, *lines, _END, b""])

    def covers(self, namespace: str, message: bytes) -> bool:
        """Return whether its own key made it, for this message. Whose key that is, is not asked."""
        if self.namespace != namespace.encode() or self.hash_name not in (b"sha256", b"sha512"):
            return False
        try:
            (key_type, key), (value_type, value) = unpack(self.key), unpack(self.value)
            signed = _signed_data(namespace, self.hash_name, message)
            Ed25519PublicKey.from_public_bytes(key).verify(value, signed)
        except (ValueError, InvalidSignature):
            return False
        return key_type == value_type == KEY_TYPE


def sign(
    key: bytes, private: Callable[[bytes], bytes], namespace: str, message: bytes
) -> SshSignature:
    """Sign `message` with `private`, which makes the raw signatures of the public `key`."""
    value = pack(KEY_TYPE, private(_signed_data(namespace, b"sha512", message)))
    return SshSignature(key, namespace.encode(), b"", b"sha512", value)


def decode(text: bytes) -> list[SshSignature]:
    """Return the signatures in `text`, which may hold several. Malformed ones are left out."""
    found = []
    for body in re.findall(rb"%b([^-]*)%b" % (_BEGIN, _END), text):
        with suppress(ValueError, TypeError):
            blob = base64.b64decode(b"".join(body.split()), validate=True)
            if blob.startswith(_MAGIC + _VERSION):
                found.append(SshSignature(*unpack(blob.removeprefix(_MAGIC + _VERSION))))
    return found


def fingerprint(key: bytes) -> str:
    """Return a key's name, as `ssh-keygen -l` prints it."""
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")


def pack(*strings: bytes) -> bytes:
    return b"".join(len(one).to_bytes(4, "big") + one for one in strings)


def unpack(data: bytes) -> list[bytes]:
    """Split SSH's length-prefixed strings. Raises `ValueError` if one is cut short."""
    strings, start = [], 0
    while start < len(data):
        end = start + 4 + int.from_bytes(data[start : start + 4], "big")
        if end > len(data):
            raise ValueError("a string is cut short")
        strings.append(data[start + 4 : end])
        start = end
    return strings


def _signed_data(namespace: str, hash_name: bytes, message: bytes) -> bytes:
    hashed = hashlib.new(hash_name.decode(), message).digest()
    return _MAGIC + pack(namespace.encode(), b"", hash_name, hashed)

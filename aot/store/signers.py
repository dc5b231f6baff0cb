"""Say which keys have signed a release or a tag. Whether to trust them is each host's choice."""

from dataclasses import dataclass
from typing import Literal

from aot.errors import UsageError
from aot.store import Store, releases, tags


@dataclass(frozen=True)
class Signature:
    key: str | None  # its fingerprint, if that can be read
    state: Literal["valid", "invalid", "unchecked"]


def of_release(store: Store, release: str) -> list[Signature]:
    stored = store.get(releases.signature_key(release))
    return _check(releases.read_index_bytes(store, release), stored, False) if stored else []


def of_tag(record: bytes) -> list[Signature]:
    line, newline, stored = record.partition(b"\n")[2].partition(b"\n")
    return _check(line + newline, stored, True) if stored else []


def read_tag(store: Store, name: str) -> list[Signature]:
    return of_tag(store.get(tags.current_key(name)) or b"")


def describe(signatures: list[Signature]) -> str:
    texts = {
        "valid": "signed by {}",
        "invalid": "has a signature that does not match",
        "unchecked": "has a signature, which needs the `signing` extra to be checked",
    }
    return ", ".join(texts[one.state].format(one.key) for one in signatures) or "not signed"


def _check(message: bytes, stored: bytes, is_tag: bool) -> list[Signature]:
    try:
        from aot.store import signing, sshsig
    except UsageError:
        return [Signature(None, "unchecked")]
    namespace = signing.TAG if is_tag else signing.RELEASE
    return [
        Signature(
            sshsig.fingerprint(one.key), "valid" if one.covers(namespace, message) else "invalid"
        )
        for one in sshsig.decode(stored)
    ] or [Signature(None, "invalid")]

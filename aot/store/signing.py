"""Sign releases and tags, and check their signatures.

A release's signature covers its index, and is stored beside it. A tag's covers the header line of
its record, which has its name, its release and the time of its move. It is the record's payload,
so one write moves and signs the tag, and a loader that knows no signatures ignores it. Either place
can hold the signatures of several keys, one after another.
"""

import os
import time
from collections.abc import Sequence

from aot.errors import IntegrityError
from aot.formats import checksummed
from aot.store import Store, keys, releases, sshsig, tags

RELEASE, TAG = "cute-aot-release", "cute-aot-tag"
# How far the clock of another machine that moved a tag may be ahead of this one.
_CLOCK_SECONDS = 300


class Verifier:
    """Checks signatures against `trusted`. `source` names those keys in messages."""

    def __init__(self, trusted: Sequence[keys.TrustedKey], source: str) -> None:
        self._trusted, self._source = trusted, source

    def check_release(self, release: str, index: bytes, signatures: bytes, place: str) -> None:
        """Raise `IntegrityError`, with the cause, unless a trusted key signed the index."""
        if cause := self._objection(RELEASE, index, signatures):
            raise IntegrityError(
                f"release {release[:12]} in {place} {cause}. "
                f"If it is yours, sign it with `aot sign {release} --key KEYFILE`."
            )

    def check_tag(self, name: str, record: bytes, place: str) -> tags.Move:
        """Return a tag's move. Raise `IntegrityError` unless a trusted key signed it."""
        move = tags.decode_move(tags.current_key(name), record)
        if cause := self._objection(TAG, *_split(record)):
            raise IntegrityError(
                f"the tag {name!r} in {place} {cause}. It names release {move.release[:12]}. "
                f"Set it with `aot tag {name} DIGEST --sign KEYFILE`."
            )
        return move

    def _objection(self, namespace: str, message: bytes, stored: bytes) -> str | None:
        if not stored:
            return "is not signed"
        if not (signatures := sshsig.decode(stored)):
            return "has a damaged signature"
        allowed = {key.public for key in self._trusted if key.allows(namespace)}
        if own := [one for one in signatures if one.key in allowed]:
            if any(one.covers(namespace, message) for one in own):
                return None
            return "does not match its signature: one was altered, or copied from elsewhere"
        names = ", ".join(sshsig.fingerprint(one.key) for one in signatures[:5])
        if any(key.public == one.key for key in self._trusted for one in signatures):
            return f"is signed by {names}, which {self._source} limits to other times or namespaces"
        return f"is signed by another key, {names}, which is not in {self._source}"


class Signer:
    """Signs with each of the private keys in `paths`. A key that is unusable is a `UsageError`."""

    def __init__(self, paths: Sequence[str | os.PathLike[str]]) -> None:
        self._keys = {key.public: key for key in map(keys.read_private, paths)}
        self.fingerprints = list(map(sshsig.fingerprint, self._keys))
        trusted, source = list(map(keys.TrustedKey, self._keys)), "the signing keys"
        if path := os.environ.get(keys.TRUSTED_KEYS):
            trusted, source = trusted + keys.read_trusted(path), f"{source} or {path}"
        # It checks what a command takes from the store, unseen by the user, before signing that.
        self.verifier = Verifier(trusted, source)

    def sign_release(self, store: Store, release: str) -> None:
        key = releases.signature_key(release)
        stored = store.get(key) or b""
        signatures = self._add(RELEASE, releases.read_index_bytes(store, release), stored)
        if signatures != stored:
            store.put(key, signatures)

    def check_signed(self, store: Store, release: str) -> None:
        """Raise `IntegrityError` unless these keys, or trusted ones, have signed the release."""
        signatures = store.get(releases.signature_key(release)) or b""
        index = releases.read_index_bytes(store, release)
        self.verifier.check_release(release, index, signatures, store.url)

    def sign_tag(self, name: str, record: bytes) -> bytes:
        """Return a tag's record with these keys' signatures added. Its value stays the same."""
        line, stored = _split(record)
        move = tags.decode_move(key := tags.current_key(name), record)
        signed = checksummed.encode(key, move._asdict(), self._add(TAG, line, stored))
        if _split(signed)[0] != line:
            raise IntegrityError(f"{key} is damaged: cute-aot did not write its header.")
        return signed

    def believes_time(self, name: str, record: bytes) -> bool:
        """Return whether a signed value may have the time of `record`, or follow it.

        Hosts refuse whatever is older than a value that they have seen. So anyone who had a time
        far in the future signed could lock them to that value.
        """
        if tags.decode_move(tags.current_key(name), record).time < time.time() + _CLOCK_SECONDS:
            return True
        try:
            self.verifier.check_tag(name, record, "the store")
        except IntegrityError:
            return False
        return True

    def _add(self, namespace: str, message: bytes, stored: bytes) -> bytes:
        own = [sshsig.sign(*key, namespace, message) for key in self._keys.values()]
        others = [one for one in sshsig.decode(stored) if one.key not in self._keys]
        # `ssh-keygen -Y verify` reads only the first, so the newest goes there.
        return b"".join(one.encode() for one in (*own, *others))


def _split(record: bytes) -> tuple[bytes, bytes]:
    """Return the signed line of a tag's record, and its signatures."""
    line, newline, signatures = record.partition(b"\n")[2].partition(b"\n")
    return line + newline, signatures

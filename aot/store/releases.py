"""Read a release's files from a store, and verify each against its digest."""

from contextlib import suppress

from aot.base.codec import decoding, from_json
from aot.errors import AotError, IntegrityError, NotFoundError
from aot.formats import checksummed
from aot.formats.index import Index, decode_indexes, find_index, verify
from aot.store.base import Store


def index_key(release: str) -> str:
    return f"releases/{release}/index.json"


def blob_key(release: str, kind: str, digest: str) -> str:
    """`kind` is "libraries", "signatures", "recipes", "sources" or "recorded"."""
    return f"releases/{release}/{kind}/{digest}{'.so' if kind == 'libraries' else ''}"


def signature_key(release: str) -> str:
    """This file holds the signatures of the index. `ssh-keygen -Y sign` gives it the same name."""
    return f"{index_key(release)}.sig"


def times_key(release: str) -> str:
    """This file has the seconds of each recorded compile. They vary, so no digest covers it."""
    return f"releases/{release}/times"


def read_times(release: str, data: bytes | None) -> dict[str, float]:
    """Return the seconds by release key. They only inform, so a damaged file has none."""
    with suppress(AotError), decoding("the times"):
        header = checksummed.decode(times_key(release), data or b"").header
        return from_json(dict[str, float], header["seconds"])
    return {}


def read_index_bytes(store: Store, release: str) -> bytes:
    key = index_key(release)
    data = store.get(key)
    if data is None:
        raise NotFoundError(
            f"{store.url} has no release {release}. Check the digest and the store."
        )
    return verify(data, release, f"{store.url}/{key}")


def read_indexes(store: Store, release: str) -> list[Index]:
    """Return the index of each of a release's platforms."""
    return decode_indexes(read_index_bytes(store, release), release)


def read_index(store: Store, release: str, platform: str | None = None) -> Index:
    """Return the named platform's index. None gives the first: all have the same variants."""
    return find_index(read_indexes(store, release), platform)


def read_blob(store: Store, release: str, kind: str, digest: str) -> bytes:
    key = blob_key(release, kind, digest)
    data = store.get(key)
    if data is None:
        raise IntegrityError(
            f"{store.url}/{key} is missing, though its release lists it. "
            "Run the build that made it again, or restore it from a backup."
        )
    return verify(data, digest, f"{store.url}/{key}")

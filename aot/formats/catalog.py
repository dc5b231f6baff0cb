"""The catalog of a release's recorded kernels, which says where each one's files are.

They are stored in packs, which hold many kernels each, so that a release takes few requests.
"""

import json
from dataclasses import dataclass

from aot.base.codec import check_format, decoding, from_json, to_json
from aot.base.digests import canonical, is_digest
from aot.formats import upgrade

FORMAT = 2


@dataclass(frozen=True)
class CatalogEntry:
    key: str  # the release key
    compiler: str
    kernel: str
    arch: str
    inputs: dict[str, str]  # what explains a miss
    code: str  # the digest of its joined files
    pack: str  # the digest of the blob that holds those
    offset: int
    size: int

    def cut(self, pack: bytes) -> bytes:
        return pack[self.offset : self.offset + self.size]


@dataclass(frozen=True)
class Catalog:
    entries: list[CatalogEntry]
    compilers: list[str]  # those that were watched, and so that `--on-miss` applies to
    record: str  # the digest of the record that it was built from

    @property
    def packs(self) -> list[str]:
        return list(dict.fromkeys(entry.pack for entry in self.entries))

    def encode(self) -> bytes:
        return canonical({"format": FORMAT, **to_json(self)})

    @classmethod
    def decode(cls, data: bytes, release: str) -> "Catalog":
        """`data` must have been verified. Raises `IntegrityError` or `CompatibilityError`."""
        what = f"the catalog of release {release[:12]}"
        with decoding(what, "Build it again."):
            document = json.loads(data)
            check_format(version := document.pop("format"), FORMAT, what)
            catalog = from_json(cls, upgrade.catalog(document) if version == 1 else document)
            if not all(map(is_digest, [catalog.record, *catalog.packs])):
                raise ValueError("it names a file by something other than a digest")
            return catalog

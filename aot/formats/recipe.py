"""A recipe holds every input of a variant's compile, and no absolute path, time or host name."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from aot.base.digests import digest_json
from aot.model.spec import json_fields
from aot.model.variant import Variant

FORMAT = 1


@dataclass(frozen=True)
class SourceFiles:
    """A kernel's own files. Paths are relative to a folder that holds all of them."""

    files: dict[str, str]  # path to digest
    base: str  # the manifest's folder
    roots: list[str]  # where imports look
    modules: dict[str, str]  # the name to import each of the manifest's .py files by
    imports: list[str]  # top-level names that are neither these files nor the standard library
    preload: list[str]  # the modules of those that are imported unconditionally


@dataclass(frozen=True)
class Context:
    """The part of a recipe that many variants share."""

    sources: SourceFiles
    packages: dict[str, str]  # installed package to the digest of its content
    toolchain: dict[str, str]  # part to fingerprint
    # Files that the compile can list but not read, with their sizes. A folder's size is -1.
    listed: dict[str, int] = field(default_factory=dict)
    outside: str = ""  # the digest of what it finds outside its files, where that has changed

    @cached_property
    def digest(self) -> str:
        return digest_json(self.to_json())

    def to_json(self) -> dict[str, Any]:
        parts = {"format": FORMAT, "sources": json_fields(self.sources)}
        return json_fields(self, "listed", "outside") | parts

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Context":
        keyed = SourceFiles(**data["sources"]), dict(data["packages"]), dict(data["toolchain"])
        return cls(*keyed, dict(data.get("listed", {})), data.get("outside", ""))


@dataclass(frozen=True)
class Recipe:
    variant: Variant
    context: Context

    @cached_property
    def _variant_digest(self) -> str:
        return digest_json(self.variant.to_json())

    @cached_property
    def key(self) -> str:
        """Where the object is cached. A context's objects share a prefix, to be listed at once."""
        return f"cache/objects/{self.context.digest}/{self._variant_digest}"

    @property
    def symbol(self) -> str:
        # From the variant alone, so that editing a comment compiles to the same bytes.
        return symbol_of(self._variant_digest)

    def to_json(self) -> dict[str, Any]:
        return {"variant": self.variant.to_json(), "context": self.context.to_json()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Recipe":
        return cls(Variant.from_json(data["variant"]), Context.from_json(data["context"]))


def symbol_of(key: str) -> str:
    """The function that the object with this key defines."""
    return f"v{key.rpartition('/')[2][:24]}"


def source_key(digest: str) -> str:
    return f"cache/sources/{digest}"

"""The description that a library embeds: its variants, in the order in which it tries them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from aot.model.labels import Label
from aot.model.spec import Signature


@dataclass(frozen=True)
class LibraryVariant:
    labels: dict[str, Label]
    group: int  # its choice of selectors; see `release.group_of`
    symbol: str
    signature: Signature


@dataclass(frozen=True)
class Description:
    kernel: str
    arch: str
    members: list[LibraryVariant]

    @classmethod
    def of(
        cls, kernel: str, arch: str, in_manifest_order: Iterable[LibraryVariant]
    ) -> "Description":
        members = sorted(in_manifest_order, key=lambda m: m.signature.specificity, reverse=True)
        return cls(kernel, arch, members)

    def limited(self, limits: Mapping[str, Any]) -> "Description":
        """With the limits that compiling found, by symbol."""
        members = [
            replace(member, signature=member.signature.limited(limits[member.symbol]))
            for member in self.members
        ]
        return Description.of(self.kernel, self.arch, members)

    def to_json(self) -> dict[str, Any]:
        variants = [
            vars(one) | {"labels": list(one.labels.items()), "signature": one.signature.to_json()}
            for one in self.members
        ]
        return {"kernel": self.kernel, "arch": self.arch, "variants": variants}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Description":
        members = [
            LibraryVariant(
                dict(v["labels"]), v["group"], v["symbol"], Signature.from_json(v["signature"])
            )
            for v in data["variants"]
        ]
        return cls(data["kernel"], data["arch"], members)

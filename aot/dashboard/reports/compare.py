"""What differs between two releases, and which inputs changed it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from aot.dashboard.backends import View
from aot.dashboard.query import Query
from aot.dashboard.reports.releases import choices
from aot.errors import UsageError
from aot.model.labels import spell_point
from aot.releases.diff import diff
from aot.store import Store, releases, tags

_PAGE, _INPUTS_PAGE = 50, 15


@dataclass(frozen=True, slots=True)
class Change:
    kernel: str
    arch: str
    labels: str
    platform: str | None  # None unless a release has several
    change: str  # "added", "removed", "changed", or "relinked" for a whole library
    why: list[str]
    recorded: bool = False


@dataclass(frozen=True)
class ChangedInput:
    input: str
    variants: int
    kernels: list[str]


@dataclass(frozen=True)
class _Comparison:
    changes: list[Change]
    inputs: list[ChangedInput]
    libraries: dict[str, int]


def compare(view: View, query: Query, old: str = "", new: str = "") -> dict[str, Any]:
    store, old, new = view.store(), old or query.old or "", new or query.new or ""
    if not (old and new):
        raise UsageError("choose two releases to compare, on the page of releases.")
    before, after = (tags.resolve(store, ref) for ref in (old, new))
    for release in (before, after):
        releases.read_index_bytes(store, release)  # `aot gc` may have deleted it.
    found = _compare(store, before, after)
    current = view.history.current if view.history else {}
    counts = Counter(one.change for one in found.changes)
    return {
        "asked": [old, new],
        "choices": choices(view),
        "is_signed_tag": bool(move.signatures) if (move := current.get(old)) else None,
        "old": before,
        "new": after,
        "old_tags": view.tags_of(before, old),
        "new_tags": view.tags_of(after, new),
        "totals": {name: counts[name] for name in ("added", "removed", "changed", "relinked")},
        "libraries": found.libraries,
        "inputs": query.paged(found.inputs, _INPUTS_PAGE, query.inputs_page),
        "changes": query.paged(found.changes, _PAGE),
    }


@lru_cache(maxsize=4)
def _compare(store: Store, old: str, new: str) -> _Comparison:
    found = diff(store, old, new)
    changes = list(_changes(found))
    kernels: dict[str, list[str]] = {}
    for one in changes:
        for why in one.why:
            kernels.setdefault(why, []).append(one.kernel)
    inputs = [ChangedInput(why, len(own), sorted(set(own))) for why, own in kernels.items()]
    same = sum(library["same_bytes"] for library in found["libraries"])
    libraries = {"different_bytes": len(found["libraries"]) - same, "same_bytes": same}
    return _Comparison(changes, sorted(inputs, key=lambda one: -one.variants), libraries)


def _changes(found: dict[str, Any]) -> Iterator[Change]:
    for library in found["libraries"]:
        kernel, arch, platform = library["kernel"], library["arch"], library.get("platform")
        for one in library["variants"]:
            labels = spell_point(one["labels"])
            yield Change(kernel, arch, labels, platform, one["change"], one["why"])
        if not library["variants"]:
            why = ["the order of variants, or the linker, changed"]
            yield Change(kernel, arch, "", platform, "relinked", why)
    for one in found.get("recorded", ()):
        labels = spell_point({**one["labels"], "key": one["key"][:12]})
        yield Change(one["kernel"], one["arch"], labels, None, one["change"], one["why"], True)

"""Keep the most recently viewed releases in memory. Only what is stored beside one can change."""

import threading
from dataclasses import dataclass, replace
from typing import Any

from aot.measure.results import Verdict, library_states, results_prefix
from aot.model.labels import spell_point
from aot.releases.recorded import list_catalog
from aot.store import Store, releases
from aot.store.base import Listing
from aot.store.contents import Contents, Part

_KEPT = 4
# Results are found by listing, so an HTTP store cannot tell whether a variant was verified.
_UNKNOWN = [Verdict("unknown")]


@dataclass(frozen=True, slots=True)
class VariantRow:
    kernel: str
    arch: str
    labels: str
    platform: str
    signature: str
    verdicts: list[Verdict]  # the first decides the variant's state


@dataclass(frozen=True)
class Release:
    contents: Contents
    damage: list[str]
    results: frozenset[Listing] | None  # the stored results that `variants` reflects
    variants: list[VariantRow]
    recorded: dict[str, list[dict[str, Any]]]  # by platform


class ReleaseCache:
    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._kept: dict[str, Release] = {}  # the least recently used first

    def release(self, digest: str) -> Release:
        store, found = self._store, self._kept.get(digest)
        releases.read_index_bytes(store, digest)  # `aot gc` may have deleted it.
        # Read a damaged release again, so that a repair shows without a restart.
        if found is None or found.damage:
            damage: list[str] = []
            contents = Contents(store, digest, lambda error: damage.append(str(error)))
            recorded = {name: list_catalog(name, own) for name, own in contents.catalogs.items()}
            found = Release(contents, damage, None, [], recorded)
        results = frozenset(store.scan(results_prefix(digest)) if store.can_list else ())
        if results != found.results:
            parts = store.each(lambda part: self._variants(digest, part), found.contents.parts)
            found = replace(found, results=results, variants=[v for part in parts for v in part])
        with self._lock:
            self._kept.pop(digest, None)
            self._kept = dict([*self._kept.items(), (digest, found)][-_KEPT:])
        return found

    def _variants(self, digest: str, part: Part) -> list[VariantRow]:
        states = library_states(self._store, digest, part.library, part.variants)
        signatures = (str(built.recipe.variant.signature) for built in part.variants)
        return [
            VariantRow(
                state.kernel,
                state.arch,
                spell_point(state.labels),
                part.platform.name,
                signature,
                state.verdicts if self._store.can_list else _UNKNOWN,
            )
            for state, signature in zip(states, signatures, strict=True)
        ]

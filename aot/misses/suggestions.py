"""Judge missed calls by a release, and suggest how to serve them.

The answers are cached, because releases never change and the dashboard asks every few seconds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from aot.errors import AotError, StoreError
from aot.metrics.calls import Call
from aot.metrics.reading import Seen
from aot.misses.choice import UNRECORDED_CAUSES, Chooser, chooser_for
from aot.misses.manifest_editor import MISTAKE
from aot.misses.manifest_patch import ManifestPatches, Patch
from aot.store import Store

_CACHED = 4096


@dataclass(frozen=True)
class MissedCalls:
    """The recorded calls of one pattern. It stays equal to itself while only their count grows."""

    key: str
    calls: tuple[Call, ...]
    whole: bool  # no call is missing from `calls`
    seen: Seen = field(compare=False)

    @classmethod
    def of(cls, seen: Seen, calls: Sequence[Call], whole: bool) -> "MissedCalls":
        first = [] if seen.example is None else [seen.example]
        return cls(seen.key, tuple(dict.fromkeys([*first, *calls])), whole, seen)


class Suggestion(NamedTuple):
    manifest: str | None
    lines: str
    advice: str


class Advisor:
    """Answers for one ranking. It asks only once for a release that cannot be read."""

    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._failures: dict[str, AotError] = {}

    def chooser(self, release: str) -> Chooser:
        if self._store is None:
            raise StoreError("the store cannot be read.")
        if failure := self._failures.get(release):
            raise failure
        try:
            return chooser_for(self._store, release)
        except AotError as error:
            self._failures[release] = error
            raise

    def kernels(self, release: str) -> set[str]:
        try:
            return set(self.chooser(release).kernels)
        except AotError:
            return set()

    def serves(self, release: str, group: Sequence[MissedCalls]) -> bool:
        """Whether `release` serves every call. Raises `AotError` if it cannot be read."""
        if any(one.seen.pattern.release == release for one in group):
            return False
        return all(_serves(self.chooser(release), one) for one in group)

    def differences(self, missed: MissedCalls) -> list[str]:
        """What differed in the release that it missed in, or nothing if that cannot be read."""
        if "device" in missed.seen.pattern.fields:
            return [UNRECORDED_CAUSES["device"]]
        try:
            return _differences(self.chooser(missed.seen.pattern.release), missed)
        except AotError:
            return []

    def suggest(self, release: str, group: Sequence[MissedCalls]) -> Suggestion:
        """The change to the manifest of `release` for these calls alone."""
        if "device" in group[0].seen.pattern.fields:
            return Suggestion(None, "", MISTAKE)
        if self._store is None:
            return Suggestion(None, "", "There is no suggestion until the store has been read.")
        try:
            return _suggest(self.chooser(release), tuple(group))
        except AotError as error:
            return Suggestion(None, "", f"Its release cannot be read, for a suggestion: {error}")

    def patch(self, release: str, every: Sequence[MissedCalls]) -> Patch | None:
        """The one patch for all these calls of a kernel, if `release` gives one."""
        try:
            return _patch(self.chooser(release), tuple(every))
        except AotError:
            return None


@lru_cache(_CACHED)
def _serves(chooser: Chooser, missed: MissedCalls) -> bool:
    pattern = missed.seen.pattern
    if "device" in pattern.fields or chooser.unserved(pattern, missed.calls):
        return False
    return missed.whole or pattern.superset is None or chooser.accepts_superset(pattern)


@lru_cache(_CACHED)
def _differences(chooser: Chooser, missed: MissedCalls) -> list[str]:
    return chooser.explain(missed.seen.pattern, missed.seen.example)


@lru_cache(_CACHED)
def _unserved(chooser: Chooser, missed: MissedCalls) -> Sequence[Call | None]:
    """The calls that a patch must be made for."""
    pattern, calls = missed.seen.pattern, missed.calls
    found = (
        (calls or [None])
        if chooser.release == pattern.release
        else chooser.unserved(pattern, calls)
    )
    # A pattern fixes the values that its calls need, unless they failed a condition or a chip.
    return found if {"require", "arch"} & {*pattern.fields} else found[:1]


@lru_cache(_CACHED)
def _suggest(chooser: Chooser, group: tuple[MissedCalls, ...]) -> Suggestion:
    patches, name = ManifestPatches(chooser), group[0].seen.pattern.kernel
    firsts = ((one.seen.pattern, call) for one in group for call in _unserved(chooser, one)[:1])
    advice = " ".join(dict.fromkeys(filter(None, (patches.add(*first) for first in firsts))))
    kernel = chooser.kernels.get(name)
    return Suggestion(kernel.manifest if kernel else None, patches.to_yaml().get(name, ""), advice)


@lru_cache(_CACHED // 4)
def _patch(chooser: Chooser, every: tuple[MissedCalls, ...]) -> Patch | None:
    patches = ManifestPatches(chooser)
    for one in every:
        for call in _unserved(chooser, one):
            patches.add(one.seen.pattern, call)
    return next(iter(patches.finish()), None)

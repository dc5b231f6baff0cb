"""Delete old cache entries, records and releases. It is safe while builds and loaders run."""

import re
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from aot.errors import CompatibilityError, IntegrityError, UsageError
from aot.store import Store, claims, releases, tags
from aot.store.base import Listing
from aot.store.build_logs import read_log

_DAY = 86400
# However low the limits are set, a build that is publishing keeps its release this long.
_LEAST_CLAIM_SECONDS = 600
# A store may share its folder or bucket with other programs, so only these names are deleted.
_DIGEST = "[0-9a-f]{64}"
_CACHE_NAMES = {
    "cache/objects/": f"{_DIGEST}/{_DIGEST}",
    "cache/jit/": f"[0-9]+/[a-z][a-z0-9_-]*/{_DIGEST}",
    **{f"cache/{kind}/": _DIGEST for kind in ("sources", "libraries", "lowered", "results")},
}
_RECORD_NAME = r"[0-9]{8}T[0-9]{6}Z-[0-9a-f]{12}\.json"
_RELEASE_NAME = (
    rf"{_DIGEST}/(index\.json(\.sig)?|refuted|times|libraries/{_DIGEST}\.so"
    f"|(signatures|recipes|sources|recorded)/{_DIGEST}|results/{_DIGEST}/(verify|tune)/[0-9a-f/]+)"
)


@dataclass(frozen=True)
class Policy:
    cache_days: float = 30
    record_days: float = 90
    releases: bool = False
    # A release stays if it is among a tag's last `keep` moves, or was used within `release_days`.
    keep: int = 5
    release_days: float = 30

    def __post_init__(self) -> None:
        if not all(
            n >= 0 for n in (self.cache_days, self.record_days, self.keep, self.release_days)
        ):
            raise UsageError("ages and counts cannot be negative.")


@dataclass
class Collected:
    applied: bool
    cache_entries: int = 0
    records: int = 0
    releases: list[str] = field(default_factory=list)
    bytes: int = 0


def collect(store: Store, policy: Policy, *, apply: bool = False) -> Collected:
    """Find what `policy` does not keep, and with `apply` delete it."""
    now, result = time.time(), Collected(apply)
    # This comes first, so that an unreadable tag stops the run before anything is deleted.
    unused = _unused_releases(store, policy, now) if policy.releases else {}

    def expired(entry: Listing) -> bool:
        with suppress(IntegrityError, CompatibilityError):
            record = read_log(store, entry.key)
            return bool(record and record["started"] < now - policy.record_days * _DAY)
        return False

    cache = [e for prefix, name in _CACHE_NAMES.items() for e in _own(store, prefix, name)]
    cache = [e for e in cache if e.modified < now - policy.cache_days * _DAY]
    builds = _own(store, "builds/", _RECORD_NAME)
    old = [e for e in builds if e.modified < now - max(policy.record_days, 1) * _DAY]
    records = [entry for entry, gone in zip(old, store.each(expired, old), strict=True) if gone]
    if apply:
        store.each(lambda entry: store.delete(entry.key), cache + records)
    result.cache_entries, result.records = len(cache), len(records)
    result.bytes = sum(entry.size for entry in cache + records)

    for release, entries in unused.items():
        if not apply or _remove(store, release, entries, _cutoff(policy, now)):
            result.releases.append(release)
            result.bytes += sum(entry.size for entry in entries)
    return result


def _own(store: Store, prefix: str, name: str) -> list[Listing]:
    return [entry for entry in store.scan(prefix) if re.fullmatch(prefix + name, entry.key)]


def _cutoff(policy: Policy, now: float) -> float:
    return now - max(policy.release_days * _DAY, _LEAST_CLAIM_SECONDS)


def _unused_releases(store: Store, policy: Policy, now: float) -> dict[str, list[Listing]]:
    files: dict[str, list[Listing]] = defaultdict(list)
    for entry in _own(store, "releases/", _RELEASE_NAME):
        files[entry.key.split("/")[1]].append(entry)
    cutoff, kept = _cutoff(policy, now), set()
    for name in tags.names(store):
        moves = tags.history(store, name)
        kept.add(tags.current(store, name))
        # Moves that failed must not push out the releases that a rollback would step through.
        for trail in (moves, tags.lineage(store, name)):
            kept.update(move.release for move in trail[max(0, len(trail) - policy.keep) :])
        # A release was in use until its tag left it.
        kept.update(
            r for move in moves if move.time >= cutoff for r in (move.release, move.previous)
        )
    return {
        release: entries
        for release, entries in sorted(files.items())
        if release not in kept
        # Any program may write an index.json. Ours is written last and deleted first.
        and any("/index.json" not in entry.key for entry in entries)
        and max(entry.modified for entry in entries) < cutoff
        and claims.claimed_at(store, release) < cutoff
    }


def _remove(store: Store, release: str, entries: list[Listing], cutoff: float) -> bool:
    with claims.removal(store, release, cutoff) as may_delete:

        def delete(key: str) -> bool:
            if allowed := may_delete():
                store.delete(key)
            return allowed

        # The index goes first, so that an interrupted removal leaves no partial release.
        index = releases.index_key(release)
        others = [entry.key for entry in entries if entry.key != index]
        return delete(index) and all(store.each(delete, others))

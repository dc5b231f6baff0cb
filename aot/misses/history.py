"""Read a store's tags and their histories, and find the tags that have taken a release's place."""

from collections.abc import Callable, Collection, Iterable, Set
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

from aot.base.digests import is_digest
from aot.errors import AotError, CompatibilityError, IntegrityError, UsageError
from aot.metrics.reading import MetricsReader
from aot.store import Store, signers, tags

_MOST_ENTRIES = 500
_MOST_SUCCESSORS = 6


@dataclass(frozen=True, slots=True)
class TagMove:
    tag: str
    release: str
    previous: str | None
    time: float
    rollback: bool
    confirmed: bool = True  # It is known to have taken effect.
    signatures: tuple[signers.Signature, ...] = ()  # of a tag's current value


def read_move(store: Store, key: str) -> tuple[TagMove, bool] | None:
    """Return the move, and whether it is the tag's current value and not a history entry."""
    _, tag, *rest = key.split("/")
    if (record := store.get(key)) is None:
        return None
    move, signatures = tags.decode_move(key, record), tuple(signers.of_tag(record))
    return TagMove(tags.check_tag(tag), *move, signatures=signatures), rest == ["current"]


def _stored(move: TagMove) -> tags.Move:
    return tags.Move(move.release, move.previous, move.time, move.rollback)


class History:
    """The current `tags` and all their `moves`, each newest first."""

    def __init__(self, entries: Iterable[tuple[TagMove, bool]]) -> None:
        ordered = sorted(entries, key=lambda entry: entry[0].time)
        moves = [move for move, is_current in ordered if not is_current]
        by_tag: dict[str, list[tags.Move]] = {}
        for move in moves:
            by_tag.setdefault(move.tag, []).append(_stored(move))
        self.current: dict[str, TagMove] = {}
        effective: set[TagMove] = set()
        for last in (move for move, is_current in ordered if is_current):
            trail = tags.trace_back(_stored(last), by_tag.get(last.tag, []))
            # Signing a tag again renews its value, and moves nothing.
            trail = [one for one in trail if one.previous != one.release]
            trail = trail or [_stored(last)._replace(previous=None)]
            effective.update(TagMove(last.tag, *one) for one in trail)
            self.current[last.tag] = TagMove(last.tag, *trail[-1], signatures=last.signatures)
        self.tags = sorted(self.current.values(), key=lambda move: -move.time)
        self.moves = [replace(move, confirmed=move in effective) for move in reversed(moves)]
        self._names: dict[str, list[str]] = {}
        for move in self.tags:
            self._names.setdefault(move.release, []).append(move.tag)
        # By release and then by tag: the tag's latest move to that release, or away from it.
        self._latest: dict[str | None, dict[str, TagMove]] = {}
        self.first_named: dict[str, float] = {}
        for move in sorted(effective, key=lambda move: move.time):
            self.first_named.setdefault(move.release, move.time)
            for release in (move.release, move.previous):
                self._latest.setdefault(release, {})[move.tag] = move

    @classmethod
    def read_recent(cls, store: Store, refs: Iterable[str]) -> "History":
        """Read the tags among `refs`, and the latest entries if the store can be listed."""

        def read(key: str) -> tuple[TagMove, bool] | None:
            try:
                return read_move(store, key)
            except (IntegrityError, CompatibilityError, UsageError):
                return None

        listed = sorted(store.scan("tags/") if store.can_list else (), key=lambda e: -e.modified)
        keys = {entry.key for entry in listed[:_MOST_ENTRIES]}
        keys |= {f"tags/{ref}/current" for ref in refs if not is_digest(ref)}
        return cls(filter(None, store.each(read, keys)))

    def names(self, release: str) -> list[str]:
        """The tags that name `release` now."""
        return self._names.get(release, [])

    def ever_named(self, release: str) -> Collection[str]:
        return self._latest.get(release, {}).keys()

    def rolled_back(self, release: str) -> list[str]:
        """The tags that a rollback took away from `release`, and that have not come back."""
        moves = self._latest.get(release, {}).values()
        return [move.tag for move in moves if move.rollback and move.release != release]


class Standing(NamedTuple):
    """What the tags name now, for something that earlier releases could not serve."""

    served_by: list[str] | None  # None if that cannot be told
    lacking: list[str]  # the tags that processes open, and that still do not serve it
    fixed: bool  # a process that starts now would be served


UNKNOWN = Standing(None, [], False)


class Successors:
    """Judges a miss by the tags that processes opened in the last `seconds`, and by newer ones.

    Whether a process still runs says nothing, because a miss may be what ended it.
    """

    def __init__(self, history: History, reader: MetricsReader, seconds: float) -> None:
        self.history, self._deployments = history, reader.deployments(seconds)
        self._found: dict[tuple[str, ...], tuple[list[TagMove], list[str], list[str]]] = {}

    def of(self, releases: Collection[str]) -> list[TagMove]:
        """The current values of the tags that may have taken their place, the latest first."""
        return self._find(releases)[0]

    def standing(self, releases: Collection[str], serves: Callable[[str], bool]) -> Standing:
        """Judge the successors of `releases` with `serves`, which takes a release's digest."""
        moves, opened, pinned = self._find(releases)
        try:
            served_by = [move.tag for move in moves if serves(move.release)]
            # Processes that are given a digest are served once they are given a better one.
            is_pinned = bool(pinned) and not any(map(serves, pinned))
        except AotError:
            return UNKNOWN
        lacking = [tag for tag in opened if tag not in served_by]
        return Standing(served_by, lacking, bool(opened or pinned) and not (lacking or is_pinned))

    def promotion(self, standing: Standing, held: Callable[[str], Set[str]]) -> str:
        """The command that serves what is already built. `held` names a release's kernels."""
        source, commands = self.history.current[(standing.served_by or [])[0]], []
        for tag in standing.lacking:
            loses = held(self.history.current[tag].release) - held(source.release)
            commands.append(f"aot tag {tag} {source.tag}{self.options(tag, bool(loses))}")
        return " && ".join(commands)

    def options(self, tag: str, keep_rest: bool) -> str:
        """The options with which a move of `tag` loses neither kernels nor its signature."""
        is_signed = bool(self.history.current[tag].signatures)
        return " --keep-rest" * keep_rest + " --sign KEYFILE" * is_signed

    def _find(self, releases: Collection[str]) -> tuple[list[TagMove], list[str], list[str]]:
        """The successors, the tags that must serve, and the digests of which one must."""
        if found := self._found.get(tuple(releases)):
            return found
        history, current = self.history, self.history.current
        refs = {one.ref for one in self._deployments if not releases or one.release in releases}
        named = set[str]().union(*map(history.ever_named, releases))
        opened = [move.tag for move in history.tags if move.tag in refs]
        if not refs:  # Redis has lost how they were opened.
            opened = [tag for release in releases for tag in history.names(release)]
            opened = opened or [move.tag for move in history.tags if move.tag in named][:1]
        pinned = []
        if refs - current.keys():
            given = dict.fromkeys(
                one.release for one in self._deployments if one.ref not in current
            )
            pinned = [*takewhile(lambda one: one not in releases, given), *releases]
        since = min((history.first_named.get(release, 0) for release in releases), default=0)
        newer = [move.tag for move in history.tags if move.time > since]
        own = [move.tag for move in history.tags if move.tag in named]
        names = {*opened, *own[:_MOST_SUCCESSORS], *newer[:_MOST_SUCCESSORS]}
        moves = [move for move in history.tags if move.tag in names]
        found = self._found[tuple(releases)] = moves, opened, pinned[:_MOST_SUCCESSORS]
        return found

"""Read a store's tags and their histories, and find the tags that have taken a release's place."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from aot.base.digests import is_digest
from aot.errors import AotError, CompatibilityError, IntegrityError, UsageError
from aot.metrics.reading import MetricsReader
from aot.store import Store, tags

_MOST_ENTRIES = 500
_MOST_SUCCESSORS = 6


@dataclass(frozen=True, slots=True)
class TagMove:
    tag: str
    release: str
    previous: str | None
    time: float
    rollback: bool


def read_move(store: Store, key: str) -> tuple[TagMove, bool] | None:
    """Return the move, and whether it is the tag's current value and not a history entry."""
    _, tag, *rest = key.split("/")
    if (move := tags.read_move(store, key)) is None:
        return None
    facts = move.release, move.previous, move.time, move.rollback
    return TagMove(tags.check_tag(tag), *facts), rest == ["current"]


class History:
    """The current `tags` and all their `moves`, each newest first."""

    def __init__(self, entries: Iterable[tuple[TagMove, bool]]) -> None:
        ordered = sorted(entries, key=lambda entry: -entry[0].time)
        self.tags = [move for move, is_current in ordered if is_current]
        self.moves = [move for move, is_current in ordered if not is_current]
        self.current = {move.tag: move for move in self.tags}
        self._names: dict[str, list[str]] = {}
        for move in self.tags:
            self._names.setdefault(move.release, []).append(move.tag)
        # By release and then by tag: the tag's latest move to that release, or away from it.
        self._latest: dict[str | None, dict[str, TagMove]] = {}
        for move, _ in ordered:
            for release in (move.release, move.previous):
                self._latest.setdefault(release, {}).setdefault(move.tag, move)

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
    """Finds the tags that a release was opened as, or that have named it."""

    def __init__(self, history: History, reader: MetricsReader) -> None:
        self._history = history
        self._live = {one.deployment.ref for one in reader.running()}
        self._opened: dict[str, set[str]] = {}
        for one in reader.deployments():
            self._opened.setdefault(one.release, set()).add(one.ref)

    def of(self, releases: Collection[str]) -> list[TagMove]:
        """Their tags' current values, the latest move first. With no release, any tag may do."""
        history, opened = self._history, self._opened_as(releases)
        if not releases:
            return history.tags[:_MOST_SUCCESSORS]
        names = opened.union(*map(history.ever_named, releases)) & history.current.keys()
        moves = sorted((history.current[name] for name in names), key=lambda move: -move.time)
        kept = sorted(moves, key=lambda move: move.tag not in opened)[:_MOST_SUCCESSORS]
        return [move for move in moves if move in kept]

    def standing(self, releases: Collection[str], serves: Callable[[str], bool]) -> Standing:
        """Judge the successors of `releases` with `serves`, which takes a release's digest."""
        moves, opened = self.of(releases), self._opened_as(releases)
        try:
            served_by = [move.tag for move in moves if serves(move.release)]
        except AotError:
            return UNKNOWN
        used = [move.tag for move in moves if move.tag in opened] or [m.tag for m in moves[:1]]
        # A tag that a job opened once, and that never moves, must not keep a miss open for ever.
        deciding = [tag for tag in used if tag == used[0] or tag in self._live]
        lacking = [tag for tag in deciding if tag not in served_by]
        return Standing(served_by, lacking, bool(served_by) and not lacking)

    def _opened_as(self, releases: Collection[str]) -> set[str]:
        return set[str]().union(*(self._opened.get(release, ()) for release in releases))

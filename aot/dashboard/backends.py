"""Connect to the store, the metrics Redis and the broker. If one is down, the rest still show."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from aot.base.breaker import Breaker
from aot.base.digests import is_digest
from aot.base.redaction import redact
from aot.dashboard.build_totals import BuildCounters, BuildTotals
from aot.dashboard.builds import Build, read_build
from aot.dashboard.rankings import Rankings
from aot.dashboard.release_cache import ReleaseCache
from aot.dashboard.store_poller import Status, StorePoller
from aot.dashboard.workers import FleetStatus, read_fleet
from aot.errors import AotError, StoreError
from aot.fleet.broker import Broker
from aot.measure.results import read_failures, results_prefix
from aot.metrics.connection import Address, Connection, MetricsError
from aot.metrics.reading import MetricsReader
from aot.misses.history import History, read_move
from aot.misses.late_compiles import LateCompile, judge
from aot.misses.ranking import Ranking
from aot.store import Store
from aot.store.base import Listing

T = TypeVar("T")

_TIMEOUT_SECONDS = 2
# After a failure, a service is not asked again for this multiple of the time that it took to fail.
_BACKOFF = 5
# Besides those that processes open, this many of the latest tags are watched for failed variants.
_WATCHED_TAGS = 25


@dataclass
class Health:
    configured: bool = True
    problem: str | None = None
    skipped: int = 0  # damaged or malformed records
    loading: bool = False
    listable: bool = True  # an HTTP store is not, so it has no builds and only some of its tags
    age: float = 0.0  # the seconds since the oldest of its data in this answer was read


@dataclass(frozen=True)
class FailedTag:
    tag: str
    release: str
    variants: int


def _ask(breaker: Breaker, request: Callable[[], T], health: Health) -> T | None:
    started = time.monotonic()
    health.problem = health.problem or breaker.failure or None
    try:
        return None if health.problem else request()
    except AotError as error:
        health.problem = redact(str(error))
        breaker.trip(health.problem, _BACKOFF * (time.monotonic() - started))
        return None


class Backends:
    def __init__(self, store: Store, broker: str | None, metrics: str | None) -> None:
        self.store, self.releases, self.counters = store, ReleaseCache(store), BuildCounters()
        self.rankings = Rankings()
        self.connection = Connection(Address.parse(metrics), _TIMEOUT_SECONDS) if metrics else None
        self.broker = Broker(broker, timeout=_TIMEOUT_SECONDS) if broker else None
        self.metrics_breaker, self.broker_breaker = Breaker(), Breaker()
        self._opened_tags = {"latest"}
        self.builds = StorePoller(
            store,
            partial(store.scan, "builds/") if store.can_list else tuple,
            read_build,
            self._totals,
            lambda build: build.state == "running",
        )
        scan = partial(store.scan, "tags/") if store.can_list else self._scan_opened_tags
        self.tags = StorePoller(store, scan, read_move, History)
        self.failures = StorePoller(store, self._scan_results, read_failures, _count_failures)

    def _opened(self) -> set[str]:
        if self.connection and not self.metrics_breaker.failure:
            with suppress(MetricsError):
                refs = (one.ref for one in MetricsReader(self.connection).deployments())
                self._opened_tags = {ref for ref in refs if not is_digest(ref)} or {"latest"}
        return self._opened_tags

    def _scan_opened_tags(self) -> list[Listing]:
        """Stand in for a listing with the tags that processes have opened."""
        # With this time, each is read again at every poll.
        return [Listing(f"tags/{name}/current", 0, math.inf) for name in self._opened()]

    def _scan_results(self) -> list[Listing]:
        moves = self.tags.summary.tags if self.store.can_list else []
        opened = self._opened() if moves[_WATCHED_TAGS:] else set()
        watched = {m.release for n, m in enumerate(moves) if n < _WATCHED_TAGS or m.tag in opened}
        found = self.store.each(lambda one: list(self.store.scan(results_prefix(one))), watched)
        return [entry for own in found for entry in own if "/verify/" in entry.key]

    def _totals(self, builds: Iterable[Build]) -> BuildTotals:
        totals = BuildTotals(builds)
        self.counters.note(totals.builds)
        return totals

    def close(self) -> None:
        self.builds.close()
        self.tags.close()
        self.failures.close()


def _count_failures(runs: Iterable[list[tuple[str, str, int]]]) -> Counter[str]:
    return Counter(release for release, *_ in {variant for run in runs for variant in run})


class View:
    """One request's view of the backends. What is not known is None, and `health` says why."""

    def __init__(self, backends: Backends) -> None:
        self.backends, self.now, listable = backends, time.time(), backends.store.can_list
        (totals, builds), (history, tags) = backends.builds.view(), backends.tags.view()
        # The newest builds are read first, so they are worth showing while the rest load.
        has_builds = listable and not builds.problem and (builds.listed or builds.unread)
        self.totals = totals if has_builds else None
        self.history = None if tags.problem or tags.loading else history
        self.damaged_builds = len(builds.damaged)
        self.damaged_moves = sum(not key.endswith("/current") for key in tags.damaged)
        self.damaged_tags = sorted(k.split("/")[1] for k in tags.damaged if k.endswith("/current"))
        self._is_away = bool(builds.problem and tags.problem)
        self.health = {
            "store": _store_health(listable, builds, tags),
            "metrics": Health(backends.connection is not None),
            "broker": Health(backends.broker is not None),
        }
        self._reader = MetricsReader(backends.connection) if backends.connection else None

    def store(self) -> Store:
        """The store, for a page that has nothing to show without it. Raises `StoreError`."""
        if self._is_away:
            # The page would otherwise wait for the store's retries, only to say the same.
            raise StoreError(str(self.health["store"].problem))
        return self.backends.store

    def tags_of(self, release: str, ref: str = "") -> list[str] | None:
        """The tags that name a release, which the address gave as `ref`. None if not known."""
        found, listable = (
            self.history.names(release) if self.history else [],
            self.backends.store.can_list,
        )
        if not listable and ref not in ("", release, *found):
            found = [ref, *found]
        return found if found or (self.history and listable and not self.damaged_tags) else None

    def failed_tags(self) -> list[FailedTag] | None:
        """The tags whose release failed verification."""
        if not (self.history and self.backends.store.can_list):
            return None
        failed, status = self.backends.failures.view()
        if status.problem or status.loading:
            return None
        return [
            FailedTag(m.tag, m.release, n) for m in self.history.tags if (n := failed[m.release])
        ]

    def metrics(self, request: Callable[[MetricsReader], T]) -> T | None:
        if (reader := self._reader) is None:
            return None
        health, before = self.health["metrics"], reader.malformed
        answer = _ask(self.backends.metrics_breaker, lambda: request(reader), health)
        health.skipped += reader.malformed - before
        return answer

    def ranking(self, seconds: int) -> Ranking | None:
        # Without the store there are no suggestions, but the counts still show.
        store = self.backends.store if self.history else None
        get = partial(self.backends.rankings.get, store=store, history=self.history)
        if (found := self.metrics(lambda reader: get(reader, seconds))) is None:
            return None
        health = self.health["metrics"]
        health.skipped, health.age = health.skipped + found.malformed, found.age
        return found.ranking

    def late_compiles(self, seconds: int) -> list[LateCompile] | None:
        store = self.backends.store
        return self.metrics(lambda reader: judge(reader, store, self.history, seconds))

    def fleet(self) -> FleetStatus | None:
        if (broker := self.backends.broker) is None:
            return None
        builds = [one.id for one in self.totals.by_state["running"]] if self.totals else []
        read = partial(read_fleet, broker, builds)
        return _ask(self.backends.broker_breaker, read, self.health["broker"])


def _store_health(listable: bool, *parts: Status) -> Health:
    problem = next((one.problem for one in parts if one.problem), None)
    working = [one for one in parts if not one.problem]
    return Health(
        problem=problem,
        skipped=sum(len(one.damaged) for one in working),
        loading=not problem and any(one.loading for one in parts),
        listable=listable,
        age=round(max((one.age for one in working), default=0), 3),
    )

"""Cache the ranking of misses. A long one is slow to compute, so a thread refreshes it."""

import threading
from contextlib import suppress
from typing import NamedTuple

from aot.errors import AotError
from aot.metrics.reading import MetricsReader
from aot.misses.history import History
from aot.misses.ranking import Ranking, rank
from aot.store import Store

_FEW = 50
_RENEW_SECONDS, _OLDEST_SECONDS = 2.0, 30.0


class DatedRanking(NamedTuple):
    ranking: Ranking
    malformed: int
    made: float  # on Redis's clock
    age: float = 0.0


class Rankings:
    def __init__(self) -> None:
        # By the length of the window in seconds, and by whether the store could be read.
        self._latest: dict[tuple[int, bool], DatedRanking] = {}
        self._renewing = threading.Lock()

    def get(
        self, asker: MetricsReader, seconds: int, *, store: Store | None, history: History | None
    ) -> DatedRanking:
        """Raises `MetricsError` if Redis is away, even if there is a recent ranking."""
        key, now = (seconds, store is not None), asker.now

        def make() -> DatedRanking:
            reader = MetricsReader(asker.connection)
            ranking = rank(reader, store, history, seconds=seconds)
            self._latest[key] = made = DatedRanking(ranking, reader.malformed, reader.now)
            return made

        def renew() -> None:
            try:
                # Once the ranking is too old, a request meets the same failure, and reports it.
                with suppress(AotError):
                    make()
            finally:
                self._renewing.release()

        known = self._latest.get(key)
        if not known or len(known.ranking.misses) < _FEW or abs(now - known.made) > _OLDEST_SECONDS:
            return make()
        if now > known.made + _RENEW_SECONDS and self._renewing.acquire(blocking=False):
            threading.Thread(target=renew, name="aot-ranking", daemon=True).start()
        return known._replace(age=round(max(0.0, now - known.made), 3))

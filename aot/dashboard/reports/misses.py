"""The calls that found no variant, and what would serve them."""

from typing import Any

from aot.dashboard.query import Query
from aot.dashboard.sources import Look
from aot.errors import StoreError
from aot.metrics.ranking import Miss, rank
from aot.metrics.reading import Reader

_PAGE = 25


def misses(look: Look, query: Query) -> dict[str, Any]:
    found = ranked(look, query, None)
    return {"misses": None if found is None else query.paged(found, _PAGE)}


def ranked(look: Look, query: Query, limit: int | None) -> list[Miss] | None:
    def ask(reader: Reader) -> list[Miss]:
        # With no store there are no suggestions, but the counts still show.
        store = look.sources.store
        store_is_away = look.health["store"].problem and store.can_list
        options: Any = {"seconds": query.span.seconds, "kernel": query.kernel, "limit": limit}
        try:
            return rank(reader, None if store_is_away else store, **options)
        except StoreError:
            return rank(reader, None, **options)

    return look.metrics(ask)

"""The calls that found no variant, and what would serve them."""

from typing import Any

from aot.dashboard.query import Query
from aot.dashboard.sources import Look

_PAGE = 25


def misses(look: Look, query: Query) -> dict[str, Any]:
    ranked = look.misses(query.span.seconds)
    if ranked is None:
        return {"misses": None}
    return {"misses": query.paged([m for m in ranked if query.kernel in (None, m.kernel)], _PAGE)}

"""The list of builds, and the details of one build."""

from typing import Any

from aot.dashboard import build_totals
from aot.dashboard.backends import View
from aot.dashboard.builds import BUILD_ID, read_details
from aot.dashboard.query import Query
from aot.errors import NotFoundError
from aot.store.build_logs import log_key

_PAGE, _COMPILES_PAGE, _FAILURES = 20, 50, 5
_LISTS = "running", "states", "builds", "failures", "slowest", "reasons"


def builds(view: View, query: Query) -> dict[str, Any]:
    totals, fleet = view.totals, view.fleet()
    if totals is None:
        return {**dict.fromkeys(_LISTS), "fleet": fleet, "damaged": None}
    if query.tag:
        totals = totals.with_tag(query.tag)
    by_state, start = totals.by_state, query.span.starts(view.now)[0]
    recent = totals.since(start)
    return {
        "running": by_state["running"][:_PAGE],
        "states": {state: len(group) for state, group in by_state.items()},
        "builds": query.paged(by_state[query.state] if query.state else totals.builds, _PAGE),
        "failures": [build for build in by_state["failed"][:_FAILURES] if build.started >= start],
        "slowest": [{"variant": item, "build": of.id} for item, of in build_totals.slowest(recent)],
        "reasons": [
            {"reason": why, "variants": count} for why, count in build_totals.reasons(recent)
        ],
        "fleet": fleet,
        "damaged": view.damaged_builds,
    }


def build(view: View, query: Query, name: str) -> dict[str, Any]:
    record = read_details(view.store(), log_key(name)) if BUILD_ID.fullmatch(name) else None
    if record is None and not view.backends.store.can_list:
        raise NotFoundError(f"the store's web server has no build {name}. It may not serve them.")
    if record is None:
        raise NotFoundError(f"the store has no build {name}. `aot gc` removes old records.")
    # One mistake often fails many variants with the same log.
    by_log: dict[str, list[str]] = {}
    for item in record.compiles:
        if item.log is not None:
            by_log.setdefault(item.log, []).append(f"{item.kernel} {item.arch} {item.labels}")
    page = query.paged(record.compiles, _COMPILES_PAGE)
    logs = dict.fromkeys(item.log for item in page.rows if item.log is not None)
    return {
        **vars(record),
        "compiles": page,
        "failures": [{"log": log, "variants": by_log[log]} for log in logs],
        "fleet": view.fleet() if record.build.state == "running" else None,
    }

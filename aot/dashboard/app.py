"""The Flask application, which serves each report as a page and as JSON."""

import json
import re
import time
from collections.abc import Callable, Collection
from dataclasses import fields
from functools import partial
from typing import Any

from flask import Flask, Response, g, render_template, request, url_for
from jinja2 import StrictUndefined
from msgspec import to_builtins
from werkzeug.exceptions import HTTPException
from werkzeug.http import HTTP_STATUS_CODES

from aot.base.redaction import redact
from aot.dashboard import charts, formatting, prometheus
from aot.dashboard.backends import Backends, View
from aot.dashboard.query import WINDOWS, Query
from aot.dashboard.reports.builds import build, builds
from aot.dashboard.reports.compare import compare
from aot.dashboard.reports.jit import jit
from aot.dashboard.reports.overview import misses, overview
from aot.dashboard.reports.releases import release, releases
from aot.errors import AotError, NotFoundError, StoreError, UsageError

Report = Callable[..., dict[str, Any]]

_PAGES: dict[str, Report] = {
    "/": overview,
    "/builds": builds,
    "/builds/<name>": build,
    "/releases": releases,
    "/releases/<name>": release,
    "/compare/<old>/<new>": compare,
    "/misses": misses,
    "/jit": jit,
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
_STATUSES = ((UsageError, 400), (NotFoundError, 404), (StoreError, 503), (AotError, 502))
# Links keep these query parameters.
_PREFERENCES = ("theme", "window", "live")


def create_app(backends: Backends, hosts: Collection[str] | None) -> Flask:
    """Create the application. It accepts only the Host headers in `hosts`, or any if None."""
    app = Flask(__name__)
    # A redirect would contain this server's own address, which is wrong behind a proxy.
    app.url_map.strict_slashes = app.url_map.merge_slashes = False
    app.jinja_env.undefined = StrictUndefined
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.filters.update(formatting.FILTERS)
    app.jinja_env.globals.update(
        link=_link,
        here=_here,
        preferences=partial(_non_default, _PREFERENCES),
        charts=charts,
        windows=WINDOWS,
        store_url=redact(backends.store.url),
    )

    for path, report in _PAGES.items():
        name = report.__name__
        app.add_url_rule(path, name, partial(_page, backends, report))
        api = f"/api{path if path != '/' else '/overview'}"
        app.add_url_rule(api, f"api_{name}", partial(_api, backends, report))
    # A form can only put its choices in the query.
    app.add_url_rule("/compare", "compare")
    app.add_url_rule("/api/compare", "api_compare")
    app.add_url_rule("/metrics", "metrics", partial(_metrics, backends))
    app.add_url_rule("/healthz", "healthz", lambda: Response("ok\n", mimetype="text/plain"))

    if hosts is not None:
        app.before_request(partial(_check_host, {_host_name(host) for host in hosts}))
    app.after_request(_protect)
    app.register_error_handler(HTTPException, _failure)
    app.register_error_handler(AotError, _failure)
    return app


def _host_name(host: str) -> str:
    bare = host if host.count(":") > 1 and "[" not in host else re.sub(r":\d*$", "", host)
    return bare.strip("[]").lower()


def _check_host(names: set[str]) -> Response | None:
    if _host_name(request.headers.get("Host", "")) in names:
        return None
    text = "The dashboard does not answer to this name. Use localhost, or add --allow-host NAME.\n"
    return Response(text, 403, mimetype="text/plain")


def _protect(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


def _run(backends: Backends, report: Report, names: dict[str, str]) -> dict[str, Any]:
    g.query = Query.parse(request.args)
    view = View(backends)
    return {**report(view, g.query, **names), "window": g.query.window, "sources": view.health}


def _page(backends: Backends, report: Report, **names: str) -> Response:
    data = _run(backends, report, names)
    age = max(source.age for source in data["sources"].values())
    return _html(f"{report.__name__}.html", 200, age, **data)


def _api(backends: Backends, report: Report, **names: str) -> Response:
    return _json(_run(backends, report, names), 200)


def _metrics(backends: Backends) -> Response:
    return Response(prometheus.exposition(View(backends)), content_type=prometheus.CONTENT_TYPE)


def _failure(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status = error.code or 500
        texts = {404: "there is no such page.", 405: "the dashboard is read-only. Use GET."}
        text = texts.get(status, "the dashboard could not answer. Its log says why.")
    else:
        status = next(code for kind, code in _STATUSES if isinstance(error, kind))
        text = redact(str(error))
    if request.path.startswith("/api/"):
        return _json({"error": text}, status)
    title = HTTP_STATUS_CODES[status].capitalize()
    if isinstance(error, StoreError):
        title = "The store cannot be read"
    return _html("error.html", status, 0, title=title, failure=text)


def _html(template: str, status: int, age: float, **values: Any) -> Response:
    """Render a page whose oldest data was read `age` seconds ago."""
    query, read_at = g.setdefault("query", Query()), time.time() - age
    text = render_template(template, query=query, age=age, read_at=read_at, **values)
    # A stored record can hold half of a surrogate pair, which UTF-8 cannot.
    return Response(text.encode(errors="replace"), status)


def _json(data: dict[str, Any], status: int) -> Response:
    return Response(json.dumps(to_builtins(data)), status, mimetype="application/json")


def _non_default(names: Collection[str]) -> dict[str, Any]:
    usual = Query()
    return {n: value for n in names if (value := getattr(g.query, n)) != getattr(usual, n)}


def _link(endpoint: str, **values: Any) -> str:
    """Return the URL of another page."""
    return url_for(endpoint, **{**_non_default(_PREFERENCES), **values})


def _here(endpoint: str | None = None, **changes: Any) -> str:
    """Return the URL of this page with `changes`. A value of None removes a parameter."""
    values = {**_non_default([f.name for f in fields(Query)]), **changes}
    return url_for(endpoint or request.endpoint or "overview", **(request.view_args or {}) | values)

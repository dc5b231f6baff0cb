"""A read-only store on a static web server or CDN. It needs only the standard library."""

import http.client
import re
import ssl
import urllib.error
import urllib.request
from collections.abc import Iterator
from functools import partial
from typing import NoReturn
from urllib.parse import quote, urlsplit

from aot.base.logs import DEBUG, log
from aot.base.redaction import redact
from aot.base.retry import READ_TIMEOUTS, Attempt, Retrier, Transient
from aot.errors import StoreError, UsageError
from aot.store.base import Listing, Store, check_key, check_size, is_mutable


class HttpStore(Store):
    parallelism = 8
    can_list = False

    def __init__(self, url: str) -> None:
        self.url, self._base = url, _encode(url)
        advice = "Check the address, the network and any proxy."
        self._retry = Retrier(READ_TIMEOUTS, url, advice)

    def get(self, key: str) -> bytes | None:
        log(__name__, DEBUG, "read %s/%s", self.url, key)
        # Cloudflare refuses urllib's own user agent.
        headers = {"User-Agent": "cute-aot"}
        if is_mutable(key):
            headers["Cache-Control"] = "no-cache"
        address = f"{self._base}/{quote(check_key(key))}"

        def fetch(attempt: Attempt) -> bytes | None:
            try:
                # A request that has been through a proxy is changed, and cannot be sent again.
                request = urllib.request.Request(address, headers=headers)
                with urllib.request.urlopen(request, timeout=READ_TIMEOUTS.request) as reply:
                    data = attempt.read(
                        reply.read, reply.length, partial(check_size, self.url, key)
                    )
                    if reply.length:
                        raise Transient("the reply was cut")
                    return data
            except urllib.error.HTTPError as error:
                error.close()
                if error.code in (404, 410):
                    return None
                raise self._translate_status(key, error.code, error.code == 407) from None
            except (OSError, http.client.HTTPException) as error:
                reason = getattr(error, "reason", error)
                if isinstance(reason, ssl.SSLCertVerificationError):
                    message = f"cannot trust the server of {self.url}: {reason.verify_message}."
                    raise StoreError(f"{message} Check SSL_CERT_FILE.") from None
                if tunnel := re.match(r"Tunnel connection failed: (\d+)", str(reason)):
                    raise self._translate_status(key, int(tunnel[1]), True) from None
                raise Transient(str(reason) or type(reason).__name__) from None
            except ValueError as error:
                message = f"cannot read {self.url}/{key}: {error}."
                raise StoreError(redact(f"{message} Check its redirects and the proxy.")) from None

        return self._retry(fetch)

    def _translate_status(self, key: str, status: int, is_proxy: bool) -> Exception:
        if status >= 500 or status in (408, 429):
            return Transient(f"{'the proxy' if is_proxy else 'it'} answered {status}")
        if is_proxy:
            return StoreError(
                f"the proxy refused {self.url}/{key}: {status}. "
                "Check http_proxy, https_proxy and no_proxy, and the proxy's credentials."
            )
        return StoreError(
            f"the server refused {self.url}/{key}: {status}. "
            "Check that it lets this machine read the store."
        )

    def put(self, key: str, data: bytes, *, if_absent: bool = False) -> None:
        self._refuse("written")

    def scan(self, prefix: str) -> Iterator[Listing]:
        self._refuse("listed")

    def delete(self, key: str) -> None:
        self._refuse("written")

    def _refuse(self, action: str) -> NoReturn:
        raise StoreError(
            f"{self.url} is read-only, and cannot be {action}. Name the folder or bucket behind it."
        )


def _encode(url: str) -> str:
    """Return `url` in ASCII, as a browser would send it. Raises `UsageError` if it is no store."""
    try:
        parts = urlsplit(url)
        host = parts.netloc.encode("idna").decode()
        is_host = re.fullmatch(r"([\w.-]+|\[[\w:.%]+\])(:\d+)?", host)
        if is_host and parts.port != 0 and not re.search("[?#]", url):
            path = re.sub("%(?![0-9A-Fa-f]{2})", "%25", parts.path)
            return f"{parts.scheme}://{host}{quote(path, '/%')}"
    except ValueError:
        pass
    raise UsageError(
        f"{redact(url)[:200]} cannot be a store. Write http(s)://host[:port]/path, with no "
        "credentials, query or fragment. In the path, write ? as %3F and # as %23."
    )

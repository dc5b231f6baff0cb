"""An HTTP proxy on loopback that spoils the replies that it is told to."""

import http.client
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            self.server.requests.append((self.command, self.path))
            self.server.headers.append(self.headers)
            fault = self.server.choose(self.command, self.path)
        if fault == "503":
            status, headers, data = 503, [], b"<Error><Code>SlowDown</Code></Error>"
        elif isinstance(fault, tuple):
            status, headers, data = fault[0], [], f"<Error><Code>{fault[1]}</Code></Error>".encode()
        elif fault == "cloudflare" and self.headers["User-Agent"].startswith("Python-urllib"):
            status, headers, data = 403, [], b"error code: 1010"
        elif fault == "gcs" and self.command == "DELETE" and not self.server.has(self.path):
            status, headers, data = 404, [], b"<Error><Code>NoSuchKey</Code></Error>"
        else:
            upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
            upstream.request(self.command, self.path, body, dict(self.headers))
            reply = upstream.getresponse()
            status, headers, data = reply.status, reply.getheaders(), reply.read()
            upstream.close()
        kept = [h for h in headers if h[0].lower() not in ("content-length", "transfer-encoding")]
        lines = [f"HTTP/1.1 {status} -", *map(": ".join, kept), f"Content-Length: {len(data)}"]
        head = "\r\n".join([*lines, "", ""]).encode()
        self.server.spoiled[fault] += 1
        self.close_connection = fault is not None
        with suppress(OSError):
            if fault == "cut":
                self.wfile.write(head + data[: len(data) // 2] if data else head[:5])
            elif fault in ("drip", "drip-head"):
                whole = len(head) if fault == "drip" and data else 0
                self.wfile.write(head[:whole])
                for byte in (head + data)[whole : whole + 100]:
                    self.wfile.write(bytes([byte]))
                    time.sleep(0.3)
            else:
                self.wfile.write(head + data)

    do_GET = do_PUT = do_DELETE = do_HEAD = relay

    def log_message(self, *args):
        pass


class FaultyProxy(ThreadingHTTPServer):
    """`choose(method, path)` gives None, "503", "cut", "drip", "drip-head", "cloudflare" or "gcs".

    "cloudflare" refuses urllib's user agent. "gcs" answers 404 to a DELETE if not `has(path)`.
    It may also give a status and one of S3's codes, to answer with.
    """

    def __init__(self, upstream, choose=lambda method, path: None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.choose, self.port = upstream, choose, self.server_address[1]
        self.lock, self.requests, self.spoiled = threading.Lock(), [], Counter()
        self.headers, self.has = [], lambda path: True
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *args):
        self.shutdown()
        self.server_close()

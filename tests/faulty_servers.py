"""A private CA, a TLS server that drops handshakes, and a credential endpoint that fails."""

import json
import select
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from system_programs import need


class PrivateCa:
    """`ca` is the authority's certificate, and `certificate` and `key` are for `name`."""

    def __init__(self, folder, name="IP:127.0.0.1"):
        folder.mkdir(parents=True, exist_ok=True)
        self.ca, self.certificate, self.key = (
            folder / n for n in ("ca.pem", "cert.pem", "key.pem")
        )
        new = [need("openssl"), "req", "-x509", "-nodes", "-newkey", "ec"]
        new += ["-pkeyopt", "ec_paramgen_curve:P-256"]
        authority = ["-subj", "/CN=test-ca", "-keyout", folder / "ca.key", "-out", self.ca]
        authority += ["-addext", "keyUsage=keyCertSign"]
        server = ["-subj", "/CN=test-server", "-keyout", self.key, "-out", self.certificate]
        server += ["-CA", self.ca, "-CAkey", folder / "ca.key"]
        server += ["-addext", f"subjectAltName={name}", "-addext", "basicConstraints=CA:FALSE"]
        for options in (authority, server):
            subprocess.run([*new, *options], check=True, capture_output=True)


class _Background:
    daemon_threads = True

    def start(self):
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *args):
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        if self.server.drops > 0:
            self.server.drops -= 1
            self.request.recv(65536)
            return
        with (
            suppress(OSError),
            self.server.context.wrap_socket(self.request, server_side=True) as client,
            socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream,
        ):
            while True:
                source = select.select([client, upstream], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                (upstream if source is client else client).sendall(data)


class TlsFront(_Background, socketserver.ThreadingTCPServer):
    """Serves the port `upstream` over TLS at `url`. It closes the next `drops` handshakes."""

    def __init__(self, upstream, authority, drops=0):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self.drops = upstream, drops
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(authority.certificate, authority.key)
        self.start()
        self.url = f"https://127.0.0.1:{self.port}"


class _Credentials(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.server.failures > 0:
            self.server.failures -= 1
            self.send_error(503)
            return
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(self.server.reply).encode())

    def log_message(self, *args):
        pass


class CredentialEndpoint(_Background, ThreadingHTTPServer):
    """Gives the S3 server's credentials as ECS and EKS do, after `failures` answers of 503.

    botocore asks three times, a second apart, before it reports one failure.
    """

    def __init__(self, s3, failures=0):
        super().__init__(("127.0.0.1", 0), _Credentials)
        self.failures = failures
        self.reply = {"AccessKeyId": "dummy-admin", "SecretAccessKey": s3.secrets["admin"]}
        self.reply |= {"Token": "", "Expiration": "2999-01-01T00:00:00Z"}
        self.start()

    def env(self):
        """Add these to the S3 server's settings."""
        address = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://127.0.0.1:{self.port}/"}
        return {**address, "AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}

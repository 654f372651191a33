"""A stand-in for an image registry. It has BusyBox under any name; if private, for one login."""

import base64
import gzip
import hashlib
import json
import platform
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.dockerd import busybox_layer

LOGIN = base64.b64encode(b"ci:registry-password").decode()
_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class Registry:
    def __init__(self, *, private):
        layer, machine = busybox_layer(), {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
        root = {"type": "layers", "diff_ids": [_digest(layer)]}
        config = json.dumps({"architecture": machine, "os": "linux", "config": {}, "rootfs": root}).encode()
        blobs = {"container.image.v1+json": config, "image.rootfs.diff.tar.gzip": gzip.compress(layer, 1)}
        first, second = (
            {"mediaType": f"application/vnd.docker.{kind}", "size": len(blob), "digest": _digest(blob)}
            for kind, blob in blobs.items()
        )
        manifest = json.dumps({"schemaVersion": 2, "mediaType": _MANIFEST, "config": first, "layers": [second]})
        self.digest = _digest(manifest.encode())
        by_digest = {_digest(blob): blob for blob in blobs.values()}

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                is_known = self.headers.get("Authorization") == f"Basic {LOGIN}" or not private
                body = by_digest.get(self.path.rpartition("/")[2], manifest.encode()) if is_known else b"{}"
                self.send_response(200 if is_known else 401)
                self.send_header("Docker-Content-Digest", _digest(body))
                self.send_header("WWW-Authenticate", 'Basic realm="images"')
                self.send_header("Content-Type", _MANIFEST)
                self.send_header("Content-Length", len(body))
                self.end_headers()
                self.wfile.write(body * (self.command == "GET"))

            do_HEAD = do_GET

            def handle(self):
                if self.connection.recv(1, socket.MSG_PEEK) != b"\x16":  # The engine tries TLS first.
                    super().handle()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

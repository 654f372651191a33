"""A stand-in for a board farm with Aidge's HTTP API, with QEMU behind it."""

import email
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

from runner.partitions.boards.qemu import FINE, OPTIONS

PASSWORD = "open-sesame"


class Farm(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.board, self.fields = folder, None, {}
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def flash(self, fields):
        self.fields = fields
        (self.folder / "farm.elf").write_bytes(fields.pop("firmware"))
        argv = ["qemu-system-arm", "-M", fields["board"].decode(), *OPTIONS, "-icount", FINE, "-serial", "stdio"]
        with (self.folder / "uart").open("wb") as output:
            self.board = subprocess.Popen(
                [*argv, "-kernel", self.folder / "farm.elf"], stdin=subprocess.PIPE, stdout=output
            )

    def output(self):
        return (self.folder / "uart").read_text()

    def close(self):
        self.shutdown()
        self.server_close()
        if self.board:
            self.board.kill()
            self.board.communicate()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        farm = self.server
        status = "completed" if farm.fields["end_keyword"].decode() in farm.output() else "running"
        self._reply({"/jobs/7": {"status": status}, "/jobs/7/output": {"output": farm.output()}}[self.path])

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/auth/token":
            is_known = parse_qs(body.decode()) == {"username": ["ci"], "password": [PASSWORD]}
            self._reply({"access_token": "t"}, is_allowed=is_known)
        elif self.path == "/jobs":
            parts = email.message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + body)
            named = {part.get_param("name", header="content-disposition"): part for part in parts.get_payload()}
            self.server.flash({name: part.get_payload(decode=True) for name, part in named.items()})
            self._reply({"job_id": 7})
        else:
            os.write(self.server.board.stdin.fileno(), json.loads(body)["payload"].encode())
            self._reply({})

    def _reply(self, document, is_allowed=False):
        self.send_response(200 if is_allowed or self.headers["Authorization"] == "Bearer t" else 401)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass

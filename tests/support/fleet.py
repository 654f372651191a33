"""A real Temporal server, and real workers."""

import contextlib
import json
import os
import select
import socket
import socketserver
import subprocess
import threading

from tests.support import needs
from tests.support.driving import Daisy, free_port, wait_until


class Temporal:
    def __init__(self, folder):
        self._program, self._file, self.port = needs.service("temporal"), folder / "temporal.db", free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._env = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        self.start()

    def start(self):
        flags = ["--headless", "--ip", "127.0.0.1", "--port", str(self.port), "--db-filename", self._file]
        flags += ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._server = subprocess.Popen([self._program, "server", "start-dev", *flags], env=self._env, **quiet)
        wait_until(lambda: self.ask("workflow", "list").returncode == 0)

    def ask(self, *arguments):
        argv = [self._program, *arguments, "--address", self.address, "--output", "json"]
        return subprocess.run(argv, env=self._env, capture_output=True, text=True)

    def workflows(self):
        return json.loads(self.ask("workflow", "list").stdout)

    def close(self):
        self._server.kill()
        self._server.wait()


class Worker:
    """It has a home and a machine lock of its own, as on another machine."""

    def __init__(self, service, name, *flags, config=None):
        (folder := service.home.parent / name).mkdir(exist_ok=True)
        daisy, self.name, self._output = Daisy(folder), name, folder / "output.txt"
        token = (service.home / "worker-token").read_text()
        daisy.env = {"DAISY_HOME": str(daisy.home), "DAISY_MACHINE_LOCK": "off", "DAISY_TOKEN": token}
        self.home = daisy.home
        if config:
            daisy.configure(json.dumps(config))
        with self._output.open("w") as file:
            flags = ("--partition", "pis", "--server", service.url, "--name", name, *flags)
            self.process = daisy.start("worker", *flags, output=file)
        wait_until(lambda: "takes the jobs" in self.output or self.process.poll() is not None)

    @property
    def output(self):
        return self._output.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        if self.process.poll() is None:
            self.process.terminate()
            try:
                assert self.process.wait(60) == 0, self.output
            finally:
                self.kill()
        assert "Traceback" not in self.output, self.output


@contextlib.contextmanager
def tls_proxy(context, port):
    """Gives its address."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                contextlib.suppress(OSError),
                context.wrap_socket(self.request, server_side=True) as near,
                socket.create_connection(("127.0.0.1", port)) as far,
            ):
                while True:
                    [source, *_] = select.select([near, far], [], [])[0]
                    if not (chunk := source.recv(1 << 16)):
                        return
                    (far if source is near else near).sendall(chunk)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()

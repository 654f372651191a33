"""A real Temporal server, and real workers."""

import contextlib
import json
import os
import select
import socket
import socketserver
import subprocess
import threading
import time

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


def queue_jobs(daisy, project, service, count):
    for number in range(count):
        project.workflow({"say": "echo run $DAISY_RUN; sleep 0.3"}, name=f"w{number}", on="push")
    project.push()
    daisy("repo", "add", "p", project.remote, "--secret-env", "HOOK_SECRET")
    service.hook()
    wait_until(lambda: len(service.runs()) == count, 120)


def work_through_trouble(service, temporal, count, kills):
    """With four workers. Checks the results, and returns how many jobs were begun."""

    def wait_for(share):
        wait_until(lambda: time.sleep(0.2) or len(list(service.home.glob("results/*/*.json"))) >= share * count, 600)

    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(contextlib.closing(Worker(service, f"w{n}"))) for n in range(4)]
        for number in range(kills):
            wait_for((number + 1) / (kills + 2))
            workers[number].kill()
            if number == kills // 2:
                temporal.close()
                temporal.start()
            workers.append(stack.enter_context(contextlib.closing(Worker(service, f"w{len(workers)}"))))
        wait_for(1)
        service.wait_for(*["ok"] * count)
    results = list(service.home.glob("results/*/*.json"))
    assert len(results) == count
    for file in results:
        run = json.loads(file.read_bytes())["run"]["id"]
        assert file.with_suffix(".log").read_text() == f"==> say\nrun {run}\n"
    return sum(worker.output.count("checking out") for worker in workers)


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

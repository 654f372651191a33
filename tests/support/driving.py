"""Driving the real `daisy` command and real git repositories."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

from runner.probe.host import landlock, sandbox
from tests.support import forking
from tests.support.needs import lacking

DAISY = Path(sys.executable).with_name("daisy")


class Daisy:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        self.env = {}
        self._is_simulated = False

    def start(self, *arguments, cwd=None, output=subprocess.PIPE):
        self._keep_steps_from_tokens(arguments)
        return subprocess.Popen(
            [DAISY, *map(str, arguments)],
            cwd=cwd or self.folder,
            env=os.environ | self.env,
            text=True,
            stdin=subprocess.PIPE if output == subprocess.PIPE else subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )

    def __call__(self, *arguments, status=0, cwd=None, stdin=None):
        self._keep_steps_from_tokens(arguments)
        command = [DAISY, *map(str, arguments)]
        done = forking.run(command, cwd or self.folder, os.environ | self.env, stdin, is_simulated=self._is_simulated)
        return _checked(done, status) if done else self.finish(self.start(*arguments, cwd=cwd), status, stdin)

    @contextlib.contextmanager
    def simulated(self):
        """Commands that run to their end execute their jobs on the fake runtime. Git and the store stay real."""
        before, self._is_simulated = self._is_simulated, True
        try:
            yield
        finally:
            self._is_simulated = before

    def finish(self, process, status=0, stdin=None):
        with process:
            try:
                out, err = process.communicate(stdin, timeout=forking.SECONDS)
            finally:
                process.kill()
        return _checked(subprocess.CompletedProcess(process.args, process.returncode, out, err), status)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def watch(self, status=0):
        return self.json("watch", "--once", status=status)["runs"]

    def job(self, project, *arguments, status=0):
        """The one job of `daisy run`."""
        [run] = self.json("run", project.path, *arguments, status=status)["runs"]
        [job] = run["jobs"]
        return job | {"report": run["report"], "run": run["id"]}

    def log(self, run):
        return self("runs", "logs", run).stdout

    def configure(self, text):
        self.home.mkdir(exist_ok=True)
        (self.home / "config.yml").write_text(textwrap.dedent(text))

    def partitions(self, **partitions):
        self.configure(json.dumps({"partitions": partitions}))

    def break_bubblewrap(self):
        """As on a distribution that forbids user namespaces."""
        folder = self.folder / "broken-bin"
        folder.mkdir()
        (folder / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2\nexit 1\n")
        (folder / "bwrap").chmod(0o755)
        self.env["PATH"] = f"{folder}:{os.environ['PATH']}"

    def need_bubblewrap(self):
        if reason := sandbox.why_unavailable():
            lacking(reason)

    def use_landlock(self):
        """As in our Docker image."""
        if landlock.version() < landlock.MIN_VERSION:
            lacking("this kernel has no Landlock")
        self.env[landlock.VARIABLE] = "1"

    def _keep_steps_from_tokens(self, arguments):
        """On a machine without bubblewrap, whatever holds a token would refuse to run steps."""
        holds_one = {"serve", "worker", "--token-env", "--secret-env", "--ssh-key"} & set(map(str, arguments))
        if holds_one and not (self.folder / "broken-bin").exists() and sandbox.why_unavailable():
            self.use_landlock()


def _checked(done, status):
    assert "Traceback" not in done.stdout + done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done


class Project:
    """A working tree with a bare remote beside it."""

    def __init__(self, path):
        self.path = path
        self.remote = path.with_suffix(".git")
        path.mkdir()
        self.git("init", "-q", "-b", "main")
        self.git("init", "-q", "--bare", "-b", "main", str(self.remote))
        self.git("remote", "add", "origin", str(self.remote))

    def git(self, *arguments):
        done = subprocess.run(["git", *arguments], cwd=self.path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, name, content):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return file

    def workflow(self, benchmarks=None, *, on="[push, pull_request]", build=None, name="bench", **parameters):
        """A benchmark given as text is a command. Unless it sets `measurements`, it runs as few times as it may, and
        only a gross slowdown counts."""
        given = (benchmarks or {"noop": "true"}).items()
        run = {k: v if isinstance(v, dict) else {"command": v} for k, v in given}
        brief = {"measurements": 1, "threshold": "300%", "budget": 0.01}
        run = {k: v if "measurements" in v else brief | v for k, v in run.items()}
        run = {name: {k: v for k, v in keys.items() if v is not None} for name, keys in run.items()}
        steps = json.dumps({"build": build, "run": run})
        self.write(f".daisy/{name}.yml", f"on: {on}\nparameters: {json.dumps(parameters)}\nsteps: {steps}\n")

    def commit(self, message="change"):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def push(self, *refs, message="change"):
        """Commit, and push that to each ref."""
        sha = self.commit(message)
        names = (ref if ref.startswith("refs/") else f"refs/heads/{ref}" for ref in refs or ["main"])
        self.git("push", "-qf", "origin", *(f"HEAD:{name}" for name in names))
        return sha


def wait_until(condition, seconds=60):
    until = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < until, "waited in vain"
        time.sleep(0.05)
    return found


def is_listening(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def sleepers(mark):
    """The `sleep MARK` processes on this machine; tests use a mark of their own."""
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error), open(f"/proc/{pid}/cmdline", "rb") as line:
            if line.read() == f"sleep\0{mark}\0".encode():
                found.append(psutil.Process(pid))
    return found

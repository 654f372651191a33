"""A real sshd, as a board."""

import contextlib
import getpass
import os
import socket
import subprocess
import threading
from pathlib import Path

from tests.support import needs
from tests.support.driving import free_port, is_listening, wait_until


class Sshd:
    def __init__(self, folder, settings=""):
        self._program, self.port, self.folder = needs.program("/usr/sbin/sshd"), free_port(), folder
        folder.mkdir()
        for name in ("host", "key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
        self.key, self.known_hosts, self.root = folder / "key", folder / "known hosts", folder / "kept"
        self.known_hosts.write_text(f"[127.0.0.1]:* {(folder / 'host.pub').read_text()}")
        # Package indexes are reached as on this machine.
        passed = {k: v for k, v in os.environ.items() if k.startswith(("PIP_", "SSL_", "MAMBA_", "CONDA_SSL"))}
        variables = " ".join(f'"{k}={v}"' for k, v in (passed | {"DAISY_MACHINE_LOCK": folder / "lock"}).items())
        (folder / "sshd.conf").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/key.pub\n"
            f"PidFile none\nStrictModes no\nUsePAM no\nLogLevel ERROR\nSetEnv {variables}\n{settings}\n"
        )
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self.start()

    def start(self):
        self._server = subprocess.Popen([self._program, "-D", "-e", "-f", self.folder / "sshd.conf"])
        wait_until(lambda: is_listening(self.port))

    def close(self):
        self._server.terminate()
        self._server.wait()

    def partition(self, **more):
        login = {"user": getpass.getuser(), "key": str(self.key), "known_hosts": str(self.known_hosts)}
        place = {"host": "127.0.0.1", "port": self.port, "folder": str(self.root)}
        return {"kind": "ssh", **place, **login, "python": str(needs.board_python())} | more

    def jobs(self):
        return list(self.root.glob("work/*"))


class Cable:
    """Between a client and a port. It counts what it carries, and can fail."""

    def __init__(self, port):
        self.carried = 0
        self._listener, self._target = socket.create_server(("127.0.0.1", 0)), port
        self.port = self._listener.getsockname()[1]
        self._sockets, self._dead = [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def go_silent(self):
        """Neither end of the present connections is told."""
        self._dead |= set(self._sockets)

    def cut(self):
        for each in self._sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._sockets.append(self._listener)
        self.cut()
        for each in self._sockets:
            each.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                ends = [self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._target))]
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=pair, daemon=True).start()

    def _carry(self, source, destination):
        with contextlib.suppress(OSError):
            while (chunk := source.recv(1 << 16)) and source not in self._dead:
                self.carried += len(chunk)
                destination.sendall(chunk)
            if source not in self._dead:
                destination.shutdown(socket.SHUT_WR)

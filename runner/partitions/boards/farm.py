"""A board in a farm that has Aidge's HTTP API."""

import os
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from runner.config.settings import Farm
from runner.deadline import Deadline
from runner.errors import DaisyError, InputError, UnreachableError, one_line

END = "DAISY END"
REQUEST_SECONDS, MAX_PAUSE_SECONDS, MAX_FAILURES = 30, 2.0, 3


class FarmBoard:
    patience = 2 * MAX_PAUSE_SECONDS

    def __init__(self, farm: Farm, board: str, firmware: Path, deadline: Deadline) -> None:
        """Submit the firmware, and wait until the farm has a free board and that board has printed something."""
        if not (password := os.environ.get(farm.password_env)):
            raise InputError(f"The farm's password is not in ${farm.password_env}. Set that where the runner starts.")
        self._client = httpx.Client(base_url=farm.url.rstrip("/"), timeout=REQUEST_SECONDS)
        self._seen, self._pause, seconds = 0, 0.05, str(int(deadline.remaining) + 1)
        try:
            token = self._ask("POST", "/auth/token", "access_token", data={"username": farm.user, "password": password})
            self._client.headers["Authorization"] = f"Bearer {token}"
            fields = {"board": farm.board or board, "end_keyword": END}
            fields |= {"capture_timeout_seconds": seconds, "max_runtime_seconds": seconds}
            job = self._ask(
                "POST", "/jobs", "job_id", data=fields, files={"firmware": ("firmware.elf", firmware.read_bytes())}
            )
            self._job = f"/jobs/{quote(str(job), safe='')}"
            while not self.receive():
                deadline.check()
            self._seen = 0
        except BaseException:
            self.close()
            raise

    def send(self, line: bytes) -> None:
        self._ask("POST", f"{self._job}/uart/input", None, json={"payload": line.decode()})
        self._pause = 0.05

    def receive(self) -> bytes:
        time.sleep(self._pause)
        self._pause = min(MAX_PAUSE_SECONDS, 1.5 * self._pause)
        state = self._ask("GET", self._job, None)
        output = str(self._ask("GET", f"{self._job}/output", None).get("output") or "")
        new, self._seen = output[self._seen :], len(output)
        if not new and state.get("status") in ("completed", "failed"):
            why = one_line(" ".join(str(state[key]) for key in ("detail", "error") if state.get(key)), 300)
            raise UnreachableError(
                f"The farm's job has {state['status']} before the board was done: {why or 'no reason'}"
            )
        return new.encode(errors="replace")

    def close(self) -> None:
        self._client.close()

    def _ask(self, method: str, path: str, field: str | None, **content: Any) -> Any:
        """Send a request to the farm. Only a GET is retried, since it changes nothing."""
        for _ in range(MAX_FAILURES if method == "GET" else 1):
            try:
                reply = self._client.request(method, path, **content)
                if reply.status_code in (401, 403):
                    raise DaisyError('The farm refused the login. Check its "user" and the password.')
                found = dict(reply.raise_for_status().json() if reply.content else {})
                return found[field] if field else found
            except httpx.HTTPStatusError as error:
                why = f"status {error.response.status_code}: {one_line(error.response.text, 200)}"
            except (httpx.HTTPError, httpx.InvalidURL, ValueError, TypeError, KeyError) as error:
                why = f"{type(error).__name__}: {error}"
            time.sleep(self._pause)
        raise UnreachableError(f"The farm did not answer {method} {path} as it should ({why}).")

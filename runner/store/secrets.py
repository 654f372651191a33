"""The secrets that a repository's steps get as variables. Only the runner's user can read the files."""

import re
from pathlib import Path

import msgspec

from runner.errors import DaisyError, InputError, unknown
from runner.files import as_text, write_file
from runner.locks import locked
from runner.masking import SHORTEST
from runner.results.record import to_json

MAX_BYTES = 48_000
VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_OURS = re.compile(r"DAISY_.*|CI|PATH|HOME|TMPDIR|LANG")


def check_name(name: str) -> None:
    if not VARIABLE.fullmatch(name):  # It may be NAME=VALUE, so it is not shown.
        raise InputError(
            'A secret\'s name has letters, digits and "_", such as HF_TOKEN. Its value is read from stdin.'
        )
    if _OURS.fullmatch(name):
        raise InputError(f"{name} is a variable that the runner sets. Choose another name.")


class Secrets:
    def __init__(self, folder: Path, repository: str) -> None:
        self._file = folder / f"{repository}.json"
        self._lock = folder / ".lock"

    def all(self) -> dict[str, str]:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=dict[str, str])
        except FileNotFoundError:
            return {}
        except msgspec.MsgspecError:
            raise DaisyError(f"{self._file} is damaged. Remove it, and set the secrets again.") from None

    def set(self, name: str, value: str) -> None:
        check_name(name)
        if len(value.strip()) < SHORTEST:
            raise InputError(
                f"The value has fewer than {SHORTEST} characters, so it cannot be masked. If it is no secret, put it "
                'into "env" in the workflow or the partition.'
            )
        if "\0" in value or as_text(value) != value or len(value.encode()) > MAX_BYTES:
            raise InputError(f"The value must be text of at most {MAX_BYTES:,} bytes. Encode a binary file as base64.")
        with locked(self._lock):
            self._save(self.all() | {name: value})

    def remove(self, name: str) -> None:
        with locked(self._lock):
            secrets = self.all()
            if secrets.pop(name, None) is None:
                raise InputError(unknown("secret", name, secrets))
            self._save(secrets)

    def clear(self) -> None:
        self._file.unlink(missing_ok=True)

    def _save(self, secrets: dict[str, str]) -> None:
        write_file(self._file, to_json(secrets), durable=True, private=True)

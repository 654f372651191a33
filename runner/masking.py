"""Keeping secrets out of logs and results."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

import msgspec

SHORTEST = 8
"""A shorter text occurs by chance, and masking it would both garble results and give it away."""
HIDDEN = b"***"


class Mask:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        forms = {form for secret in secrets for form in _forms(os.fsencode(secret)) if len(form) >= SHORTEST}
        self._forms = sorted(forms, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._forms)))

    def split(self, output: bytes) -> tuple[bytes, bytes]:
        """The masked output, and its end if that may be the start of a secret: put that before the next."""
        if not self._forms:
            return output, b""
        hold = min(_start_of_prefix(output, form) for form in self._forms)
        for match in self._pattern.finditer(output):
            if match.start() < hold < match.end():
                hold = match.end()
        return self._pattern.sub(HIDDEN, output[:hold]), output[hold:]

    def last(self, held: bytes) -> bytes:
        """What to show of the end that `split` held back, when nothing more comes."""
        return HIDDEN if len(held) >= SHORTEST else held

    def record(self, value: Any) -> Any:
        """A copy with every text in it masked."""
        if not self._forms:
            return value
        if isinstance(value, str):
            return self._pattern.sub(HIDDEN, value.encode(errors="replace")).decode(errors="replace")
        if isinstance(value, list | tuple):
            return type(value)(map(self.record, value))
        if isinstance(value, dict):
            return {self.record(key): self.record(item) for key, item in value.items()}
        if isinstance(value, msgspec.Struct):
            return type(value)(**{name: self.record(item) for name, item in msgspec.structs.asdict(value).items()})
        return value


def _forms(secret: bytes) -> Iterator[bytes]:
    """As it is, line by line, and as programs print it in a URL, in JSON and anywhere within base64."""
    yield from (secret, *(line.strip() for line in secret.splitlines()))
    yield quote(secret, safe="").encode()
    yield json.dumps(os.fsdecode(secret))[1:-1].encode()
    for shift in range(3):
        yield base64.b64encode(bytes(shift) + secret)[(4 * shift + 2) // 3 : 4 * (shift + len(secret)) // 3]


def _start_of_prefix(output: bytes, form: bytes) -> int:
    at = output.find(form[:1], max(0, len(output) - len(form) + 1))
    while at >= 0 and not form.startswith(output[at:]):
        at = output.find(form[:1], at + 1)
    return len(output) if at < 0 else at

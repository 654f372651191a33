"""The seam between the runner and a microcontroller."""

from typing import Protocol


class Board(Protocol):
    """Opening one flashes it and starts the firmware."""

    patience: float
    """Seconds that the way itself may add to a reply."""

    def send(self, line: bytes) -> None: ...

    def receive(self) -> bytes:
        """What it has sent since the last call. That waits for a moment at most, and may be empty."""

    def close(self) -> None: ...

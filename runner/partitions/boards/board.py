"""The seam between the runner and a microcontroller."""

from typing import Protocol


class Board(Protocol):
    """A connection to a microcontroller. Opening it flashes the board and starts the firmware."""

    patience: float
    """The seconds that the connection itself may add to a reply."""

    def send(self, line: bytes) -> None: ...

    def receive(self) -> bytes:
        """Return what the board has sent since the last call, which may be nothing. This waits only briefly."""

    def close(self) -> None: ...

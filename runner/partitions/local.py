"""The runner's own machine."""

from collections.abc import Callable, Mapping
from pathlib import Path

from runner.deadline import Deadline
from runner.files import replacing
from runner.partitions.host import Arguments, Launch, Process, T, Visit, refusal
from runner.partitions.process import start_here
from runner.probe.host import trees
from runner.probe.protocol import RefusalError


class LocalHost:
    is_here = True

    def __init__(self, visit: Visit) -> None:
        self.partition, self.root = visit.partition, str(visit.home)

    def ask(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        try:
            return function(*arguments)
        except RefusalError as error:
            raise refusal(str(error), error.bad_input) from None

    def start(self, launch: Launch) -> Process:
        return start_here(launch)

    def folder_for(self, folder: Path) -> str:
        return str(folder)

    def bring_tree(self, folder: Path, deadline: Deadline) -> str:
        return str(folder)

    def bring(self, files: Mapping[Path, str | None], deadline: Deadline) -> dict[Path, str]:
        return {file: str(file.resolve()) for file in files}

    def fetch(self, path: str, roots: trees.Roots, destination: Path, deadline: Deadline) -> None:
        with replacing(destination) as partial:
            self.ask(trees.copy_from, path, roots, str(partial))

    def reach_socket(self, path: str) -> str:
        return path

    def check_link(self) -> None:
        """Do nothing, since there is no link to lose."""

    def close(self) -> None:
        """Do nothing, since the workspaces have ended their own processes."""

"""The kinds of forge."""

from collections.abc import Callable

from runner.errors import InputError, unknown
from runner.forges.forge import Forge
from runner.forges.plain_git import PlainGit
from runner.results.run import Repository

KINDS: dict[str, Callable[[Repository], Forge]] = {
    "git": lambda _: PlainGit(),
}


def forge_of(repository: Repository) -> Forge:
    if repository.forge not in KINDS:
        raise InputError(unknown("forge", repository.forge, KINDS))
    return KINDS[repository.forge](repository)

"""the service is killed at 200 random moments while pushes, pull requests and uploads arrive."""

import os
from unittest import mock

from tests.support.driving import Daisy, Project
from tests.support.faults import Trial

KILLS, SEED = 200, 1


def main(folder):
    (folder / "gitconfig").write_text("[user]\nname = Trial\nemail = trial@example.invalid\n")
    with mock.patch.dict(os.environ, GIT_CONFIG_GLOBAL=str(folder / "gitconfig")):
        print(f"  Every check held: {Trial(Daisy(folder), Project(folder / 'project'), SEED).run(KILLS)}")

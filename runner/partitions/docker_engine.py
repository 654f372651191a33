"""The Docker engine of a partition's machine, and its images."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

import docker
from docker.errors import APIError, DockerException, NotFound

from runner.deadline import POLL_SECONDS
from runner.errors import DaisyError, UnreachableError
from runner.partitions.host import Host
from runner.partitions.workspace import WorkspaceRequest

DEFAULT_SOCKET = "/var/run/docker.sock"
LABEL = "daisy-runner"
ANSWER_SECONDS = 120
ABANDONED_SECONDS = 600


@dataclass(frozen=True)
class Image:
    id: str
    digest: str
    """The image's name with its registry's digest or, if it never was in a registry, with its id."""
    env: dict[str, str]


class Engine:
    def __init__(self, host: Host) -> None:
        self._host, partition = host, host.partition
        given = os.environ.get("DOCKER_HOST", "") if host.is_here else ""
        if not partition.docker_socket and given and not given.startswith("unix://"):
            raise DaisyError(
                f"Partition {partition.name}: DOCKER_HOST is not a Unix socket, and a container must see the job's "
                'folders. For another machine\'s Docker, use "kind: ssh" with "image".'
            )
        path = partition.docker_socket or given.removeprefix("unix://") or DEFAULT_SOCKET
        try:
            self.api = docker.APIClient(f"unix://{host.reach_socket(path)}", version="auto", timeout=ANSWER_SECONDS)
        except (DockerException, OSError):
            host.check_link()
            forwarding = "" if host.is_here else ". Its sshd must also allow forwarding"
            raise UnreachableError(
                f"Partition {partition.name}: Docker does not answer at {path}{'' if host.is_here else ' on the board'}"
                f". Check that it is installed and running, and that the user is in the group docker{forwarding}."
            ) from None

    @contextlib.contextmanager
    def trying(self, what: str) -> Iterator[None]:
        try:
            yield
        except (DockerException, OSError) as error:
            self._host.check_link()
            if not self._answers():
                name = self._host.partition.name
                raise UnreachableError(f"Partition {name}: Docker stopped answering during the job.") from None
            raise DaisyError(f"Docker could not {what} on {self._host.partition.name}: {_reason(error)}.") from None

    def image(self, name: str, request: WorkspaceRequest) -> Image:
        """Return an image, pulling it if needed. A fork may not use one that needs or needed our login."""
        policy = self._host.partition.pull
        is_trusted = request.container_is_trusted or name == self._host.partition.image
        place, repository = name, docker.utils.parse_repository_tag(name)[0]
        with self.trying(f"use the image {name}"):
            if policy == "always" or not is_trusted or not self.has(name):
                if policy == "never":
                    which = "is not on" if is_trusted else "is a fork's choice and cannot be checked on"
                    raise DaisyError(
                        f'The image {name} {which} {self._host.partition.name}, which has "pull: never". '
                        "Use an image that is there."
                    )
                place = name if is_trusted else f"{repository}@{self._public_digest(name)}"
                self._pull(place, request, login=is_trusted)
            found = self.api.inspect_image(place)
        digests = sorted(found.get("RepoDigests") or [], key=lambda digest: not digest.startswith(f"{repository}@"))
        pairs = (entry.partition("=") for entry in (found.get("Config") or {}).get("Env") or [])
        digest = (digests[0] if digests else found["Id"]).rpartition("@")[2]
        return Image(found["Id"], f"{name.partition('@')[0]}@{digest}", {key: value for key, _, value in pairs})

    def remove_abandoned(self) -> None:
        """Remove the containers that a dead runner created but never started. Any other removes itself."""
        with contextlib.suppress(APIError):
            for each in self.api.containers(all=True, filters={"label": LABEL, "status": ["created", "exited"]}):
                if each["Created"] < time.time() - ABANDONED_SECONDS:
                    self.api.remove_container(each["Id"], v=True)

    def close(self) -> None:
        self.api.close()

    def has(self, name: str) -> bool:
        with contextlib.suppress(NotFound):
            return bool(self.api.inspect_image(name))
        return False

    def _answers(self) -> bool:
        with contextlib.suppress(DockerException, OSError):
            return bool(self.api.ping())
        return False

    def _public_digest(self, name: str) -> str:
        """Look up a public image's digest. Pulling a fork's choice by name would replace a local image of that name."""
        try:
            return str(self.api.inspect_distribution(name, auth_config={})["Descriptor"]["digest"])
        except APIError as error:
            raise DaisyError(
                f"The image {name} could not be found ({_reason(error)}); a fork's must be public."
            ) from None

    def _pull(self, name: str, request: WorkspaceRequest, *, login: bool) -> None:
        failures: list[str] = []

        def pull() -> None:
            try:
                steps = self.api.pull(name, stream=True, decode=True, auth_config=None if login else {})
                failures.extend(step["error"] for step in steps if "error" in step)
            except Exception as error:  # Also of the HTTP library, and of a credential helper.
                failures.append(_reason(error))

        request.progress(f"pulling {name}")
        (thread := threading.Thread(target=pull, daemon=True)).start()
        while thread.is_alive():
            thread.join(POLL_SECONDS)
            request.deadline.check()
        if failures:
            self._host.check_link()
            private = 'for a private one, "docker login" as the runner\'s user' if login else "a fork's must be public"
            raise DaisyError(f"The image {name} could not be pulled ({failures[0][:300]}). Check its name; {private}.")


def _reason(error: Exception) -> str:
    return str(getattr(error, "explanation", None) or error).strip().rstrip(".")[:400]

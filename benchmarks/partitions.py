"""a model's latency through Docker and through SSH, over that on this machine (target: within 5%)."""

import contextlib
import os
import sys

from benchmarks.alternating import compare, profile
from runner.models.onnx.architectures import squeezenet
from tests.support.dockerd import Dockerd
from tests.support.driving import Daisy
from tests.support.sshd import Sshd

PAIRS = 20


def main(folder):
    (model := folder / "squeezenet.onnx").write_bytes(squeezenet().SerializeToString())
    same = {"cpus": max(os.sched_getaffinity(0))}  # Cores of a shared machine differ.
    with contextlib.closing(Dockerd()) as dockerd, contextlib.closing(Sshd(folder / "board")) as sshd:
        Daisy(folder).partitions(
            local=same, docker=dockerd.partition(**same), ssh=sshd.partition(python=sys.executable, **same)
        )

        def latency(partition):
            return profile(model, "--partition", partition, "--measurements", 1)["latency"]["median"]

        for name in ("docker", "ssh"):
            compare(name, lambda name=name: latency(name), lambda: latency("local"), PAIRS)

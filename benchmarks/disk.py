"""what each push of a retrained 16 MB model adds to the home, below the size limit of the caches and at it."""

import os
from collections import Counter

import numpy as np
import onnx

from tests.support import graphs, needs
from tests.support.driving import Daisy, Project

PUSHES = 2
WIDTH = 2000


def main(folder):
    needs.program("git-lfs")
    (folder / "gitconfig").write_text("[user]\nname = Benchmark\nemail = benchmark@example.invalid\n")
    os.environ["GIT_CONFIG_GLOBAL"] = str(folder / "gitconfig")
    for place in ("git", "lfs", "storage"):
        for quantize in (None, "int8"):
            (own := folder / f"{place}-{quantize}").mkdir()
            print(f"  in {place}{', with quantize' if quantize else ''}", flush=True)
            measure(own, place, quantize)


def measure(folder, place, quantize):
    daisy, project, random = Daisy(folder), Project(folder / "project"), np.random.default_rng(0)
    daisy.env["DAISY_HOME"] = str(daisy.home)
    daisy("repo", "add", "p", project.remote)
    if place == "lfs":
        project.git("lfs", "install", "--local")
        project.git("lfs", "track", "*.onnx")
    file = (folder if place == "storage" else project.path) / "m.onnx"
    project.workflow({"net": {"model": "/data/m.onnx" if place == "storage" else "m.onnx", "quantize": quantize}})

    def push():
        weights = random.standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5
        onnx.save(
            graphs.model(f"g (float[1,{WIDTH}] x) => (float[1,{WIDTH}] y) {{ y = MatMul(x, w) }}", w=weights), file
        )
        if place == "storage":
            daisy("storage", "put", "p", file)
        project.push()
        daisy.watch()

    for title, config in (("below the limit", ""), ("at the limit", "cache: {max_gb: 0}")):
        daisy.configure(config)
        push()
        before = sizes(daisy.home)
        for _ in range(PUSHES):
            push()
        added = {name: (size - before[name]) / PUSHES / 1e6 for name, size in sizes(daisy.home).items()}
        parts = ", ".join(f"{name} {size:.1f}" for name, size in sorted(added.items()) if abs(size) >= 0.1)
        print(f"    {title}: {sum(added.values()):.1f} MB a push ({parts or 'no part over 0.1'})", flush=True)


def sizes(home):
    found = Counter()
    for file in filter(lambda path: path.is_file(), home.rglob("*")):
        parts = file.relative_to(home).parts
        found["LFS cache" if parts[2:3] == ("lfs",) else parts[0]] += file.stat().st_size
    return found

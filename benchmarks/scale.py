"""a large store beside a small one (targets: one more run at most 1.5 times; pages under 1 MB; a linear rebuild)."""

import itertools
import os
import random
import subprocess
import sys
import time

import msgspec

from benchmarks.alternating import DAISY, compare, output, profile
from runner.config.home import Home
from runner.results.benchmark import Benchmark
from runner.results.comparison import Comparison
from runner.results.run import Base, Commit, Event, JobResult, Repository
from runner.service.site.build import publish
from runner.service.site.history import notice_creep
from runner.store.store import Store
from tests.support import graphs
from tests.support.driving import Project

LAYERS, FEW, SOME, MANY = 200, 100, 1000, 10_000
REFS, REPOSITORIES, PAIRS = 5000, 100, 100
PEAK = "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); print(resource.getrusage(-1).ru_maxrss)"


class Filled:
    """A home that watches real repositories. Its results are those of one real profile, with noise."""

    def __init__(self, folder, benchmark, commits, *, refs=0, repositories=1):
        self.store, self._benchmark, self._chance = Store(Home(folder / "home")), benchmark, random.Random(0)
        shas = _history(folder / "remote.git", commits + PAIRS, refs)
        self._commits = itertools.pairwise(Commit(sha=sha, message="A change", depth=at) for at, sha in enumerate(shas))
        for at in range(repositories):
            self.store.repositories.add(Repository(name=f"r{at}", url=str(folder / "remote.git")))
        self.store.mirror(self.store.repositories.get("r0")).fetch()
        for _ in range(commits):
            self._record("r0", *(pair := next(self._commits)))
        for at in range(1, repositories):
            self._record(f"r{at}", *pair)

    def one_more(self):
        started = time.perf_counter()
        self._record("r0", *next(self._commits), is_new=True)
        publish(self.store)
        return time.perf_counter() - started

    def rebuild(self):
        """Its seconds, and its peak memory in MB."""
        started, env = time.perf_counter(), os.environ | {"DAISY_HOME": str(self.store.home.root)}
        printed = subprocess.check_output([sys.executable, "-c", PEAK, DAISY, "site", "build"], env=env)
        return time.perf_counter() - started, int(printed.split()[-1]) / 1000

    def _record(self, name, base, commit, is_new=False):
        store, benchmark, ratio = self.store, self._benchmark, self._chance.gauss(1, 0.003)
        for layer in benchmark.layers:
            layer.seconds = self._chance.uniform(1e-4, 2e-3)
        benchmark.comparison = Comparison(
            verdict="unchanged", ratio=ratio, interval=(0.99, 1.01), threshold=0.02, standard_error=0.003
        )
        event = Event(kind="push", repository=name, commit=commit, ref="refs/heads/main")
        run = store.runs.add(event, ".daisy/bench.yml", ["local"], "running")
        result = JobResult(run=store.runs.get(run).info, partition="local", status="ok", benchmarks=[benchmark])
        result.base = Base(commit=base, chosen_as="previous tip")
        if is_new:
            notice_creep(store, result)
        store.runs.finish(run, 0, result)


def _history(remote, commits, refs):
    output("git", "init", "--bare", remote)
    commit = "commit refs/heads/main\nmark :{0}\ncommitter Scale <scale@example.invalid> {0} +0000\ndata 0\n"
    stream = "".join(map(commit.format, range(1, commits + 2)))
    stream += "".join(f"reset refs/heads/branch-{at}\nfrom :{1 + at % commits}\n" for at in range(refs))
    subprocess.run(["git", "-C", remote, "fast-import", "--quiet"], input=stream, text=True, check=True)
    return output("git", "-C", remote, "rev-list", "--reverse", "main").split()


def _benchmark(folder):
    nodes = "\n".join(f"[block_{at}_conv] t{at + 1} = Conv(t{at}, w)" for at in range(LAYERS))
    model = graphs.model(f"g (float[1,16,8,8] t0) => (float[1,16,8,8] t{LAYERS}) {{ {nodes} }}", w=(16, 16, 1, 1))
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    found = msgspec.convert(profile(folder / "m.onnx", "--measurements", 5), Benchmark)
    assert LAYERS <= len(found.layers) <= LAYERS + 2  # With a change of layout at each end.
    return found


def _pushing(folder, refs):
    """A function that pushes to a repository with that many branches, and times `daisy watch --once`."""
    folder.mkdir()
    project, env = Project(folder / "project"), os.environ | {"DAISY_HOME": str(folder / "home")}
    project.git("config", "user.name", "Scale")
    project.git("config", "user.email", "scale@example.invalid")
    project.workflow()
    stream = "".join(f"create refs/heads/branch-{at} {sha}\n" for sha in [project.push()] for at in range(refs))
    subprocess.run(["git", "-C", project.remote, "update-ref", "--stdin"], input=stream, text=True, check=True)
    output("git", "-C", project.remote, "pack-refs", "--all")  # As a forge keeps them.
    subprocess.check_output([DAISY, "repo", "add", "p", project.remote], env=env)

    def push():
        sha, started = project.push(), time.perf_counter()
        printed = subprocess.run([DAISY, "watch", "--once", "--json"], env=env, check=True, capture_output=True).stdout
        assert [run["commit"] for run in msgspec.json.decode(printed)["runs"]] == [sha]
        return time.perf_counter() - started

    push()  # The first sight of its refs is left out.
    return push


def main(folder):
    pushes = _pushing(folder / "many-refs", REFS), _pushing(folder / "one-ref", 0)
    compare(f"a push from poll to page, with {REFS:,} refs", *pushes, 14)
    benchmark, numbers = _benchmark(folder), itertools.count()

    def filled(commits, **more):
        home = Filled(folder / str(next(numbers)), benchmark, commits, **more)
        home.rebuilt = home.rebuild()
        return home

    some, many = filled(SOME), filled(MANY)
    for home, commits in ((some, SOME), (many, MANY)):
        print(f"  rebuilding {commits:,} commits: {home.rebuilt[0]:.1f} s, {home.rebuilt[1]:.0f} MB", flush=True)
    for label, home in {
        f"{MANY:,} commits": many,
        f"{REFS:,} refs": filled(FEW, refs=REFS),
        f"{REPOSITORIES} repositories": filled(FEW, repositories=REPOSITORIES),
    }.items():
        compare(f"one more run with {label}", home.one_more, filled(FEW).one_more, PAIRS)
        largest = max(home.store.home.site.rglob("*.html"), key=lambda page: page.stat().st_size)
        print(f"    its largest page: {largest.stat().st_size / 1000:.0f} kB", flush=True)

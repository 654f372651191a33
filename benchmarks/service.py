"""`daisy serve`: webhooks under load, the time to a job's start, a large upload's memory, and the idle cost."""

import contextlib
import os
import sqlite3
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil

from benchmarks.alternating import summary
from tests.support.driving import Daisy, Project, free_port, is_listening, wait_until
from tests.support.serving import SECRET, Service, signed

DELIVERIES, RATE, PUSHES_UNDER_LOAD, PUSHES = 2000, 100, 4, 10
UPLOAD_BYTES, IDLE_SECONDS = 2 * 10**9, 60
PAYLOAD = b'{"ref": "refs/heads/main", "padding": "%s"}' % (b"x" * 7000)
BARE = """
import sys, uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

async def take(request):
    async for _ in request.stream():
        pass
    return Response(status_code=202)

app = Starlette(routes=[Route("/{path:path}", take, methods=["POST", "PUT"])])
uvicorn.run(app, port=int(sys.argv[1]), log_level="error")
"""


def main(folder):
    os.environ |= {"HOOK_SECRET": SECRET, "GIT_CONFIG_GLOBAL": str(folder / "gitconfig")}
    (folder / "gitconfig").write_text("[user]\nname = Benchmark\nemail = benchmark@example.invalid\n")
    daisy, project = Daisy(folder), Project(folder / "project")
    project.workflow()
    project.push()
    daisy("repo", "add", "p", project.remote, "--secret-env", "HOOK_SECRET")
    with contextlib.ExitStack() as stack:
        service, port = Service(daisy), free_port()
        stack.callback(service.stop)
        bare = stack.enter_context(subprocess.Popen([sys.executable, "-c", BARE, str(port)]))
        stack.callback(bare.terminate)
        service.wait_for("ok")
        wait_until(lambda: is_listening(port))
        sides = [
            (service.url, psutil.Process(service.process.pid)),
            (f"http://127.0.0.1:{port}", psutil.Process(bare.pid)),
        ]
        time.sleep(2)
        idle(sides)
        job_starts(daisy, project, service)
        deliveries(project, service, [url for url, _ in sides])
        upload(service, sides)


def idle(sides):
    """With git's share, at the default interval."""

    def used():
        return [sum(process.cpu_times()[:4]) for _, process in sides]

    before = used()
    time.sleep(IDLE_SECONDS)
    ours, bare = ((after - first) / IDLE_SECONDS for after, first in zip(used(), before, strict=True))
    print(f"  idle: {ours:.2%} of a core against a bare server's {bare:.2%}; ratio {ours / bare:.2f}")


def job_starts(daisy, project, service):
    """Beside the least that any runner must do: a fetch of the same push."""
    mirror = Project(project.path.with_name("mirror"))
    figures = []
    for run in range(2, 2 + PUSHES):
        project.push(message=f"push {run}")
        started = time.time()
        mirror.git("fetch", "-q", str(project.remote), "main")
        sent = time.time()
        service.hook()
        wait_until(lambda run=run: f"Run {run} " in service.output)
        job = daisy.json("runs", "show", run)["runs"][0]["jobs"][0]
        figures.append((job["started"] - sent, sent - started))
    ours = [each for each, _ in figures]
    ratio = summary([mine / fetch for mine, fetch in figures])
    print(
        f"  webhook to job: median {statistics.median(ours):.2f} s, worst {max(ours):.2f} s; over a git fetch {ratio}"
    )


def deliveries(project, service, urls):
    """Each is timed from when it was due, on a connection of its own. Ours also gets some pushes to run."""

    def count():
        with contextlib.closing(sqlite3.connect(service.home / "daisy.db")) as database:
            return database.execute("SELECT count(*) FROM deliveries").fetchone()[0]

    def send(url, due):
        reply = http.post(f"{url}/hooks/p", content=PAYLOAD, headers=signed(PAYLOAD))
        return time.monotonic() - due, reply.status_code

    before, runs, sent = count(), len(service.runs()), {url: [] for url in urls}
    limits = httpx.Limits(max_keepalive_connections=0)
    with httpx.Client(limits=limits, timeout=30, trust_env=False) as http, ThreadPoolExecutor(100) as pool:
        for url in urls:
            start = time.monotonic()
            for number in range(DELIVERIES):
                if url == service.url and number % (DELIVERIES // PUSHES_UNDER_LOAD) == 0:
                    pool.submit(project.push, message=f"under load {number}")
                time.sleep(max(0, start + number / RATE - time.monotonic()))
                sent[url].append(pool.submit(send, url, start + number / RATE))
    times, statuses = zip(*(zip(*(each.result() for each in sent[url]), strict=True) for url in urls), strict=True)
    ours, bare = (statistics.quantiles(each, n=100)[98] * 1000 for each in times)
    print(f"  deliveries: p99 {ours:.1f} ms against a bare server's {bare:.1f} ms; ratio {ours / bare:.1f}")
    print(f"    {statuses[0].count(202)} acknowledged, {count() - before} recorded, of {DELIVERIES}")
    print(f"    {len(service.runs()) - runs} runs for {PUSHES_UNDER_LOAD} pushes")


def upload(service, sides):
    chunk, added = os.urandom(10**6), []
    for url, process in sides:
        before = peak = process.memory_info().rss
        with ThreadPoolExecutor(1) as pool:
            body = (chunk for _ in range(UPLOAD_BYTES // len(chunk)))
            address = f"{url}/api/repositories/p/storage/large.bin"
            reply = pool.submit(service.http.put, address, content=body, timeout=600)
            while not reply.done():
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.01)
        reply.result().raise_for_status()
        added.append((peak - before) / 1e6)
    [stored] = service.http.get("/api/repositories/p/storage").json()["files"]
    print(f"  upload of {stored['size']:,} bytes: adds {added[0]:.1f} MB against a bare server's {added[1]:.1f} MB")

"""The queue of a running service."""

import os
import time

import pytest

from runner.config.home import Home
from runner.config.settings import Settings
from runner.service.watch.polling import PollTimes
from runner.service.watch.schedules import next_tick, start_due
from runner.store.store import Store
from tests.support.driving import sleepers, wait_until
from tests.support.marks import slow


@pytest.fixture
def watched(daisy, project, serve):
    daisy("repo", "add", "p", project.remote, "--secret-env", "HOOK_SECRET")
    return project


def test_a_new_push_cancels_a_pull_requests_job_while_it_is_timed(daisy, watched, serve, tmp_path):
    daisy.env["GIT_TRACE_PACKET"] = str(packets := tmp_path / "packets")
    mark, service = f"603.{os.getpid()}", serve()
    watched.push()
    watched.workflow({"long": f"sleep {mark}"}, on="pull_request", build="echo building it")
    watched.push("refs/pull/1/head")
    service.hook()
    wait_until(lambda: sleepers(mark))
    assert "badge running" in service.http.get("/queue").text
    assert "building it" in service.http.get("/logs/1/0").text
    following = daisy.start("runs", "logs", 1, "--follow")
    assert "running" in following.stdout.readline()
    watched.push("unrelated")
    service.hook()
    wait_until(lambda: b"refs/heads/unrelated" in packets.read_bytes())  # Its poll is now waiting to fetch.
    assert watched.git("-C", str(daisy.home / "mirrors/p.git"), "branch", "--list", "unrelated") == ""
    watched.workflow(on="pull_request")
    watched.push("refs/pull/1/head")
    service.hook()
    service.wait_for("cancelled", "ok")
    assert service.runs()[0].jobs[0].error == "A newer commit was pushed to the pull request."
    assert daisy.finish(following).stdout.endswith("Partition local: cancelled\n")
    assert not sleepers(mark)


@pytest.mark.parametrize("how", ["terminate", slow("kill")])
def test_an_interrupted_job_runs_again_and_leaves_no_process(daisy, watched, serve, how):
    mark = f"604.{os.getpid()}"
    daisy.configure("partitions: {local: {env: {WAIT: yes}}}")
    watched.workflow({"once": f'test -z "$WAIT" || setsid sleep {mark}'})
    watched.push()
    first = serve()
    wait_until(lambda: sleepers(mark))
    getattr(first.process, how)()
    assert first.process.wait(60) == (0 if how == "terminate" else -9)
    daisy.configure("partitions: {local: }")
    serve().wait_for("ok")
    assert not sleepers(mark)


def test_partitions_that_share_no_machine_work_side_by_side_one_job_each(daisy, watched, serve):
    mark, daisy.env["DAISY_MACHINE_LOCK"] = f"605.{os.getpid()}", "off"
    daisy.configure("partitions: {a: , b: }")
    for name in ("first", "second"):
        watched.workflow({"long": f"sleep {mark}"}, partitions=["a", "b"], name=name)
    watched.push()
    service = serve()
    wait_until(lambda: len(sleepers(mark)) == 2)
    assert [[job.status for job in run.jobs] for run in service.runs()] == [["running"] * 2, ["queued"] * 2]
    daisy("runs", "cancel", 1)
    service.wait_for("cancelled", "running")


@pytest.mark.slow
def test_a_pull_request_goes_before_a_backfill(daisy, watched, serve):
    mark, service = f"606.{os.getpid()}", serve()
    watched.workflow({"wait": f"test $DAISY_RUN != 1 || sleep {mark}"}, on="pull_request")
    watched.push("main")
    for number in (1, 2):
        watched.push(f"refs/pull/{number}/head")
    service.hook()
    wait_until(lambda: sleepers(mark))
    backfill = daisy.start("backfill", "main", "--repo", "p")
    service.wait_for("running", "queued", "queued")
    daisy("runs", "cancel", 1)
    daisy.finish(backfill)
    pull, past = (daisy.json("runs", "show", run)["runs"][0]["jobs"][0] for run in (2, 3))
    assert pull["started"] + pull["seconds"] <= past["started"]


@pytest.mark.usefixtures("fake_runtime")
def test_missed_ticks_of_a_schedule_give_one_run_on_the_default_branch(daisy, watched):
    watched.workflow(on="{schedule: [{cron: '0 3 1 1 *'}]}")
    main = watched.push()
    watched.push("topic")
    assert daisy.watch() == []
    with Store(Home(daisy.home)) as store:
        later = [time.time() + days * 86400 for days in (2000, 2000, 3000)]
        assert [start_due(store, Settings(), "p", now) for now in later] == [[1], [], []]
    assert [(run["event"], run["commit"], run["status"]) for run in daisy.watch()] == [("schedule", main, "ok")]
    assert next_tick(["30 1 * * *", "0 1 * * *"], 0) == 3600


def test_a_storm_of_webhooks_is_a_few_polls_and_some_follow_it():
    now, polls = 0.0, []
    times = PollTimes(60, lambda: now)
    for step in range(2000):
        now = step / 20
        if now < 1:
            times.ask("p")
        if times.wait("p") <= 0:
            times.start("p")
            polls.append(now)
    assert polls == [0, 0.5, 1, 3, 8, 23, 83]

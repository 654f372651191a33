"""What the analysis process can do once a model has taken it over."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from runner.deadline import Deadline
from runner.errors import InputError, TimedOutError
from runner.measure.model.analysis_process import start_analysis
from runner.measure.model.staging import StagedModel
from runner.probe.host import sandbox
from tests.support.driving import sleepers, wait_until

TAKEN_OVER = """
import os, resource, socket, subprocess, time

class Analysis:
    shown_as, advice = "m", ""

    def run(self, code: str, padding: str = ""):
        return eval(code)

    count = run
"""
RUNNER = """
import sys, pathlib
from runner.deadline import Deadline
from runner.measure.model.analysis_process import start_analysis
sys.path.append(sys.argv[1])
options = {"hidden": [], "trusted": True, "gives_way": False}
class Calls:
    served_by = "hostile:Analysis"
    def run(self, code) -> object: ...
start_analysis(Calls, pathlib.Path(sys.argv[1]), Deadline(60, ""), "m", **options).call.run(sys.argv[2])
"""


class Calls:
    served_by = "hostile:Analysis"

    def run(self, code, padding="") -> object: ...

    def count(self, code) -> int: ...


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "home/model").mkdir(parents=True)
    (folder / "hostile.py").write_text(TAKEN_OVER)
    monkeypatch.syspath_prepend(folder)
    return folder


@pytest.fixture
def start(folder, daisy, monkeypatch):
    with contextlib.ExitStack() as stack:

        def start(deadline=None, *, gives_way=False):
            monkeypatch.setenv("PATH", daisy.env.get("PATH", os.environ["PATH"]))
            options = {"hidden": [str(daisy.home)], "trusted": True, "gives_way": gives_way}
            analysis = start_analysis(Calls, folder, deadline or Deadline(60, ""), "m", **options)
            stack.callback(analysis.close)
            return analysis

        yield start


def run(analysis, code, **more):
    return analysis.call.run(code, **more)


def test_it_gets_no_variable_of_the_runners_and_cannot_lift_its_cap(start, either_way, monkeypatch):
    monkeypatch.setenv("FORGE_TOKEN", "secret")
    analysis = start(gives_way=True)
    assert run(analysis, "[os.getenv('FORGE_TOKEN'), os.getenv('ORT_DISABLE_TELEMETRY'), os.nice(0)]") == [
        None,
        "1",
        19,
    ]
    soft, hard = run(analysis, "resource.getrlimit(resource.RLIMIT_DATA)")
    assert 0 < soft == hard


def test_it_has_its_own_folder_and_no_other_and_no_network(start, daisy, folder, tmp_path, monkeypatch):
    daisy.need_bubblewrap()
    monkeypatch.syspath_prepend(tmp_path)  # As the working folder of a user's script is.
    analysis = start()
    run(analysis, f"open('{folder}/made', 'w').write('x')")
    assert (folder / "made").read_text() == "x"
    others = [str(tmp_path / "gitconfig"), "/etc/passwd", str(Path(__file__))]
    assert run(analysis, f"list(filter(os.path.exists, {others}))") == []
    for place in ("/", "/dev", daisy.home, sys.prefix):
        with pytest.raises(InputError, match="Read-only"):
            run(analysis, f"open('{place}/made', 'w')")
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(InputError, match="ConnectionRefused"):
        run(analysis, f"socket.create_connection({server.getsockname()})")


def test_it_can_leave_no_link_or_pipe_for_the_runner_to_open(start, daisy, folder):
    daisy.need_bubblewrap()
    analysis, trap = start(), folder / "trap"
    for code in (f"os.symlink('{daisy.home}/token', '{trap}')", f"os.mkfifo('{trap}')"):
        with pytest.raises(InputError, match="PermissionError"):
            run(analysis, code)
    assert run(analysis, f"subprocess.call(['ln', '-s', '/', '{trap}'])") == 1
    with pytest.raises(InputError, match="cross-device"):
        run(analysis, f"os.link(os.__file__, '{trap}')")
    assert not os.path.lexists(trap)


def test_a_file_that_it_names_must_be_in_its_folder(tmp_path):
    model = StagedModel.__new__(StagedModel)
    model.path, model.folder = "m.onnx", tmp_path
    assert model.own_file("weights/a..b", "side") == tmp_path / "side/weights/a..b"
    for name in ("/etc/passwd", "../token", "a/../../token", "", "a\0"):
        with pytest.raises(InputError, match="outside its folder"):
            model.own_file(name, "side")


def test_half_a_reply_or_an_unread_request_does_not_outlast_the_deadline(start):
    analysis = start(deadline := Deadline(600, "late"))
    assert run(analysis, "[len(padding), os.write(2, bytes(500_000))]", padding="x" * 500_000) == [500_000] * 2
    object.__setattr__(deadline, "seconds", deadline.stopwatch.read() + 1)
    with pytest.raises(TimedOutError):
        run(analysis, "os.write(3, b'{') and time.sleep(600)")
    object.__setattr__(deadline, "seconds", deadline.stopwatch.read() + 1)
    with pytest.raises(TimedOutError):
        run(analysis, "1", padding="x" * 500_000)


def test_a_reply_of_the_wrong_type_is_an_error_of_the_benchmark(start):
    with pytest.raises(InputError, match="reply is not valid"):
        start().call.count("'text'")


def test_what_it_started_ends_with_it(start, either_way):
    analysis, mark = start(), f"611.{os.getpid()}"
    run(analysis, f"subprocess.Popen(['sleep', '{mark}'], start_new_session=True).pid")
    wait_until(lambda: sleepers(mark))
    analysis.close()
    wait_until(lambda: not sleepers(mark))


def test_it_ends_when_the_runner_is_killed(daisy, folder, either_way):
    mark = f"612.{os.getpid()}"
    argv = [sys.executable, "-c", RUNNER, folder, f"subprocess.call(['sleep', '{mark}'])"]
    with subprocess.Popen(argv, env=os.environ | daisy.env) as runner:
        try:
            wait_until(lambda: sleepers(mark))
        finally:
            runner.kill()
    wait_until(lambda: not sleepers(mark))


def test_settings_that_others_may_not_read_are_hidden_from_steps(daisy, tmp_path):
    daisy.need_bubblewrap()
    (etc := tmp_path / "etc").joinpath("keys").mkdir(parents=True)
    for name, mode in (("hosts", 0o644), ("daisy.env", 0o640), ("keys/open", 0o644)):
        (etc / name).write_text(f"{name}\n")
        (etc / name).chmod(mode)
    (etc / "keys").chmod(0o700)
    line = sandbox.command_line([str(etc)], {}, {}, sandbox.private_settings(str(etc)), [])
    done = subprocess.run([*line, "cat", etc / "hosts", etc / "daisy.env", etc / "keys/open"], capture_output=True)
    assert done.stdout == b"hosts\n"

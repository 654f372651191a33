import os
import re

import pytest

from runner.config.home import Home
from runner.service.web.sessions import LINK_SECONDS, SESSION_SECONDS, Sessions, Token
from tests.support.driving import wait_until

NOW = 1_800_000_000


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


def started(home, now=NOW):
    return Sessions(home.sessions, Token(home, home.token), now)


def test_a_session_outlives_a_restart_but_not_signing_out_or_its_time(home):
    sessions = started(home)
    kept, revoked = sessions.start(NOW), sessions.start(NOW)
    sessions.revoke(revoked)
    sessions = started(home)
    assert [sessions.is_valid(each, NOW) for each in (kept, revoked)] == [True, False]
    later = NOW + SESSION_SECONDS
    assert not sessions.is_valid(kept, later)
    assert not sessions.is_valid(kept.replace(str(later), str(later + 9)), later)
    started(home, later)
    assert list(home.sessions.iterdir()) == []


def test_nothing_that_is_stored_or_made_up_is_a_session(home):
    sessions = started(home)
    session = sessions.start(NOW)
    [file] = home.sessions.iterdir()
    assert (file.read_bytes(), session.partition(".")[2] in file.name) == (b"", False)
    for given in (file.name, file.name.partition(".")[2], "", "../token", "9" * 5000, "².é"):
        assert not sessions.is_valid(given, NOW)
        sessions.revoke(given)
    assert sessions.is_valid(session, NOW)


@pytest.mark.parametrize("new", ["another token of enough length", "", None])
def test_changing_the_token_ends_every_session_and_the_link_at_once(home, new):
    token, sessions, old = Token(home, home.token), started(home), home.token.read_text()
    session, code = sessions.start(NOW), sessions.new_code(NOW)
    home.token.unlink()
    if new is not None:
        home.token.write_text(new)
    assert not any((sessions.is_valid(session, NOW), sessions.use_code(code, NOW), token.is_value(old)))
    assert token.is_value(new or "") == bool(new)


def test_a_links_code_works_once_and_not_for_long(home):
    sessions = started(home)
    assert not sessions.use_code("", NOW)
    code = sessions.new_code(NOW)
    tries = (("wrong", NOW), (code, NOW + LINK_SECONDS), (code, NOW), (code, NOW))
    assert [sessions.use_code(*each) for each in tries] == [False, False, True, False]


def test_a_cookie_that_was_signed_out_stays_dead_after_a_restart(serve):
    def sign_in():
        reply = service.stranger.post("/sign-in", data={"token": service.token})
        service.stranger.cookies.clear()
        return {"Cookie": reply.headers["set-cookie"].partition(";")[0]}

    service = serve()
    kept, copied = sign_in(), sign_in()
    service.stranger.post("/sign-out", headers=copied)
    assert service.token not in service.link + service.output
    service.stop()
    service = serve()
    assert [service.stranger.get("/", headers=each).status_code for each in (kept, copied)] == [200, 401]


def test_the_journal_gets_no_link(daisy, tmp_path):
    with (log := tmp_path / "journal").open("w") as file:
        stream = os.fstat(file.fileno())
        daisy.env["JOURNAL_STREAM"] = f"{stream.st_dev}:{stream.st_ino}"
        with daisy.start("serve", "--port", 0, output=file) as process:
            try:
                wait_until(lambda: "No repository is watched" in log.read_text())
            finally:
                process.terminate()
    assert re.findall("Serving|sign-in", log.read_text()) == ["Serving"]

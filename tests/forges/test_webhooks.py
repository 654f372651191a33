import json
from urllib.parse import urlencode

import pytest

from runner.forges.gitea import Gitea
from runner.forges.github import GitHub
from runner.forges.gitlab import GitLab
from runner.forges.registry import SIGNATURE_HEADERS, read_webhook
from runner.results.run import Repository
from tests.support import needs
from tests.support.serving import SECRET, signed


def lower(headers):
    return {name.lower(): value for name, value in headers.items()}


def test_githubs_published_example_is_authentic():
    headers = {"x-hub-signature-256": "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"}
    assert GitHub.read_webhook(headers, b"Hello, World!", "It's a Secret to Everybody")
    assert GitHub.read_webhook(headers, b"Hello, World?", "It's a Secret to Everybody") is None


def test_public_payloads_are_taken_as_json_and_as_a_form():
    files = sorted(needs.shared("payloads").glob("git[hl]*.json"))
    assert len(files) > 10
    for file in files:
        forge, event = file.stem.split("-")[:2]
        for body in (file.read_bytes(), urlencode({"payload": file.read_text()}).encode()):
            if forge == "github":
                headers, read = lower(signed(body, event=event)), GitHub.read_webhook
            else:
                name = f"{event.replace('_', ' ').title()} Hook"
                headers, read = {"x-gitlab-event": name, "x-gitlab-token": SECRET}, GitLab.read_webhook
            assert read(headers, body, SECRET).is_news
            assert read(headers, body, "another") is None


def test_what_a_real_gitea_sent_is_authentic():
    files = sorted(needs.shared("payloads/gitea-live").glob("*.headers.json"))
    assert files
    for file in files:
        headers = lower(json.loads(file.read_text()))
        body = file.with_name(file.name.replace(".headers", "")).read_bytes()
        assert Gitea.read_webhook(headers, body, SECRET).id == headers["x-gitea-delivery"]
        assert Gitea.read_webhook(headers, body + b" ", SECRET) is None


@pytest.mark.parametrize("value", ["", "sha256=", "é", "0" * 64])
def test_an_empty_or_odd_proof_is_refused(value):
    plain_git = Repository(name="p", url="/p.git")
    assert read_webhook(plain_git, dict.fromkeys(SIGNATURE_HEADERS, value), b"{}", SECRET) is None


def test_our_own_comment_coming_back_is_no_reason_to_fetch():
    assert not GitHub.read_webhook(lower(signed(b"{}", event="issue_comment")), b"{}", SECRET).is_news

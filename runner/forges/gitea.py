"""Gitea and Forgejo, whose API follows GitHub's."""

from collections.abc import Mapping

from runner.forges import webhooks
from runner.forges.github import GitHub


class Gitea(GitHub):
    api_path = "/api/v1"
    has_merge_queue = False
    _scheme, _write_gap = "token", 0.0
    _open = "state=open&limit=50"

    def read_webhook(self, headers: Mapping[str, str], body: bytes, secret: str) -> webhooks.Delivery | None:
        return webhooks.from_gitea(headers, body, secret)

"""Telling whether a delivery is authentic. Its content is never believed: it is only a reason to fetch."""

import hashlib
import hmac
import os
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

PROOFS = ("x-hub-signature-256", "x-gitea-signature", "x-forgejo-signature", "x-gitlab-token")
_REASONS = {
    *("push", "create", "delete", "pull_request", "merge_group", "ping"),
    *("Push Hook", "Tag Push Hook", "Merge Request Hook", "Pipeline Hook"),
}


@dataclass(frozen=True)
class Delivery:
    id: str
    event: str

    @property
    def is_news(self) -> bool:
        """Our own statuses and comments come back as events too."""
        return self.event in _REASONS or not self.event


def from_github(headers: Mapping[str, str], body: bytes, secret: str) -> Delivery | None:
    authentic = _same(headers.get("x-hub-signature-256", ""), f"sha256={_signature(secret, body)}")
    return _delivery(headers.get("x-github-delivery"), headers.get("x-github-event"), body) if authentic else None


def from_gitea(headers: Mapping[str, str], body: bytes, secret: str) -> Delivery | None:
    """It signs a form's JSON rather than the form."""

    def header(name: str) -> str:
        return headers.get(f"x-forgejo-{name}") or headers.get(f"x-gitea-{name}", "")

    if _same(header("signature"), _signature(secret, body)) or (
        body.startswith(b"payload=") and _same(header("signature"), _signature(secret, _form_value(body)))
    ):
        return _delivery(header("delivery"), header("event"), body)
    return None


def from_gitlab(headers: Mapping[str, str], body: bytes, secret: str) -> Delivery | None:
    authentic = _same(headers.get("x-gitlab-token", ""), secret)
    return _delivery(headers.get("idempotency-key"), headers.get("x-gitlab-event"), body) if authentic else None


def _signature(secret: str, body: bytes) -> str:
    return hmac.digest(os.fsencode(secret), body, "sha256").hex()


def _same(header: str, expected: str) -> bool:
    return hmac.compare_digest(header.encode("latin-1", "replace"), os.fsencode(expected))


def _form_value(body: bytes) -> bytes:
    return unquote_to_bytes(body.removeprefix(b"payload=").replace(b"+", b" "))


def _delivery(name: str | None, event: str | None, body: bytes) -> Delivery:
    return Delivery((name or hashlib.sha256(body).hexdigest())[:100], (event or "")[:100])

"""Gitea and Forgejo, whose API follows GitHub's."""

from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import unquote_to_bytes

from runner.forges.forge import Delivery, header_matches, signature
from runner.forges.github import GitHub


class Gitea(GitHub):
    public_origin: ClassVar[str | None] = None
    api_path, completes_api_url = "/api/v1", True
    has_merge_queue, files_path = False, "src/commit"
    signature_headers = ("x-gitea-signature", "x-forgejo-signature")
    _scheme, _write_gap = "token", 0.0
    _open = "state=open&limit=50"

    @classmethod
    def read_webhook(cls, headers: Mapping[str, str], body: bytes, secret: str) -> Delivery | None:
        def header(name: str) -> str:
            return headers.get(f"x-forgejo-{name}") or headers.get(f"x-gitea-{name}", "")

        def is_signed(content: bytes) -> bool:
            return header_matches(header("signature"), signature(secret, content))

        # When Gitea sends a form, it signs the JSON in it rather than the form.
        if is_signed(body) or (body.startswith(b"payload=") and is_signed(_form_value(body))):
            return cls._delivery(header("delivery"), header("event"), body)
        return None


class Forgejo(Gitea):
    public_origin = "https://codeberg.org"


def _form_value(body: bytes) -> bytes:
    return unquote_to_bytes(body.removeprefix(b"payload=").replace(b"+", b" "))

"""What GitHub's and GitLab's APIs are documented to do, limits included. It also takes chat messages."""

import hashlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN = "stand-in-token"
US = 7


class RefusedError(Exception):
    """Its arguments are the status, the message and any headers."""


class StandIn:
    def __init__(self, kind):
        self.kind = kind
        self.pulls, self.statuses, self.comments, self.chat = {}, [], [], []
        self.requests, self.too_early = [], []
        self.down, self.limited_until = False, 0
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.api_url = f"{self.url}/api/{'v3' if kind == 'github' else 'v4'}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def open_pull(self, number, sha, *, target="main", fork=False, draft=False):
        if self.kind == "github":
            head = {"ref": "topic", "sha": sha, "repo": {"id": 2 if fork else 1}}
            pull = {"number": number, "head": head, "base": {"ref": target, "sha": "0" * 40, "repo": {"id": 1}}}
        else:
            pull = {"iid": number, "sha": sha, "source_branch": "topic", "target_branch": target}
            pull |= {"source_project_id": 2 if fork else 1, "target_project_id": 1}
        self.pulls[number] = pull | {"draft": draft}

    def ref(self, number):
        return f"refs/{'pull' if self.kind == 'github' else 'merge-requests'}/{number}/head"

    def add_comment(self, body, author):
        role = "user" if self.kind == "github" else "author"
        self.comments.append({"id": len(self.comments) + 1, "body": body, role: {"id": author}})

    def states(self, sha):
        return [status["state"] for status in self.statuses if status["sha"] == sha]

    def answer(self, method, path, headers, document):
        if path == "/chat":
            return self.chat.append(document)
        self._admit(method, path, headers)
        project = "/api/v3/repos/team/models" if self.kind == "github" else "/api/v4/projects/team%2Fmodels"
        rest = path.removeprefix(project)
        if path == f"{urlsplit(self.api_url).path}/user":
            return {"id": US}
        if rest in ("/pulls", "/merge_requests"):
            return list(self.pulls.values())
        if found := re.fullmatch(r"/statuses/(\w{40})", rest):
            return self._status(document | {"sha": found[1]})
        if len((document or {}).get("body", "")) > (65_536 if self.kind == "github" else 1_000_000):
            raise RefusedError(422, "Body is too long")
        if re.fullmatch(r"/(issues/\d+/comments|merge_requests/\d+/notes)", rest):
            return self.comments if method == "GET" else self.add_comment(document["body"], US)
        if found := re.fullmatch(r"(?:PATCH/issues/comments|PUT/merge_requests/\d+/notes)/(\d+)", method + rest):
            return self.comments[int(found[1]) - 1].update(document)
        raise RefusedError(404, "Not Found")

    def _admit(self, method, path, headers):
        if self.down:
            raise RefusedError(502, "Bad Gateway")
        if (left := self.limited_until - time.time()) > 0:
            self.too_early.append((method, path))
            if self.kind == "gitlab":
                raise RefusedError(429, "Retry later", {"Retry-After": str(int(left) + 1)})
            reset = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(self.limited_until) + 1)}
            raise RefusedError(403, "API rate limit exceeded", reset)
        given = headers.get("Authorization") if self.kind == "github" else f"Bearer {headers.get('PRIVATE-TOKEN')}"
        if given != f"Bearer {TOKEN}" or not headers.get("User-Agent"):
            raise RefusedError(401, "Bad credentials")

    def _status(self, status):
        if self.kind == "github":
            text = status["description"] + status["context"]
            valid = status["state"] in ("error", "failure", "pending", "success") and max(text) <= "\uffff"
            if not valid or len(status["description"]) > 140:
                raise RefusedError(422, "Validation Failed")
        else:
            valid = status["state"] in ("pending", "running", "success", "failed", "canceled") and status["ref"]
            if not valid or max(len(status.get(key, "")) for key in ("description", "target_url", "name")) > 255:
                raise RefusedError(400, "invalid")
            same = [
                old["state"] for old in self.statuses if (old["sha"], old["name"]) == (status["sha"], status["name"])
            ]
            if (*same[-1:], status["state"]) in (
                ("pending", "pending"),
                ("running", "running"),
                ("running", "pending"),
            ):
                raise RefusedError(400, "Cannot transition status via :enqueue")
        self.statuses.append(status)


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        forge, place, headers = self.server.stand_in, urlsplit(self.path), {}
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            reply = forge.answer(self.command, place.path, self.headers, json.loads(body or "null"))
            status = 201 if self.command == "POST" else 200
        except RefusedError as refused:
            status, message, *more = refused.args
            reply, headers = {"message": message}, dict(*more)
        if isinstance(reply, list):
            query = dict(parse_qsl(place.query))
            size, page = min(int(query.get("per_page", 20)), 100), int(query.get("page", 1))
            if len(reply) > size * page:
                link = f'<{forge.url}{place.path}?page={page + 1}>; rel="next"'
                headers = {"Link": link} if forge.kind == "github" else {"X-Next-Page": str(page + 1)}
            reply = reply[size * (page - 1) : size * page]
        content = json.dumps(reply).encode()
        if status == 200 and self.command == "GET":
            headers["ETag"] = f'"{hashlib.sha256(content).hexdigest()}"'
            if self.headers.get("If-None-Match") == headers["ETag"]:
                status, content = 304, b""
        forge.requests.append((self.command, place.path, status))
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content), "Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PATCH = do_PUT = handle_any

    def log_message(self, *_):
        pass

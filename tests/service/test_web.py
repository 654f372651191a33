import hashlib
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest

from runner.config.home import Home
from runner.service.web.token import Token
from tests.support.driving import wait_until
from tests.support.serving import signed

FILES = "/api/repositories/p/storage"


@pytest.fixture
def watched(daisy, project, serve):
    daisy("repo", "add", "p", project.remote, "--secret-env", "HOOK_SECRET")
    return project


def raw(service, head, body=b""):
    """A client library would tidy the path, or send the whole body."""
    connection = socket.create_connection(("127.0.0.1", service.port), timeout=30)
    connection.sendall(f"{head}\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {service.token}\r\n\r\n".encode() + body)
    return connection


def status_of(connection):
    with connection:
        return int(connection.recv(100).split()[1])


def test_repeated_webhooks_start_one_run_and_refused_ones_change_nothing(daisy, watched, serve):
    daisy("repo", "add", "no-secret", watched.remote.with_name("none"))
    service = serve()
    for reply, status, words in (
        (service.hook(secret="wrong"), 401, "signature is wrong"),
        (service.http.post("/hooks/p", content=b"{}"), 401, "no signature"),
        (service.hook("no-secret", secret=""), 403, "no secret"),
        (service.hook("unknown"), 404, "No repository"),
        (service.hook(body=bytes(27_000_000)), 413, "over the limit"),
        (service.http.post("/hooks/p", content=iter([bytes(2**20)] * 26), headers=signed(b"")), 413, "over the limit"),
    ):
        assert (reply.status_code, words in reply.json()["error"]) == (status, True)
    assert [each["last_webhook"] for each in daisy.json("repo", "list")["repositories"]] == [None, None]
    watched.workflow({"a <b>&": "true"})
    sha, headers = watched.push(), signed(b"{}")
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: service.http.post("/hooks/p", content=b"{}", headers=headers), range(20)))
    assert (
        sorted((reply.status_code, reply.json()["repeated"]) for reply in replies)
        == [(202, False)] + [(202, True)] * 19
    )
    service.wait_for("ok")
    wait_until(lambda: "badge ok" in service.http.get(f"/repositories/p/commits/{sha}.html").text)
    badge = ElementTree.fromstring(service.http.get("/badges/p/a <b>&.svg").content)
    assert badge[0].text.startswith("a <b>&: ")
    assert badge[0].text.endswith("s")
    assert "not measured" in service.http.get("/badges/p/other.svg").text
    assert service.http.get("/healthz").json() == {"status": "ok"}


def test_a_refused_or_broken_upload_changes_nothing(daisy, watched, serve):
    daisy.configure("site: {max_upload_gb: 0.01}")
    service = serve()
    http, auth = service.http, service.auth
    [stored] = http.put(f"{FILES}/m.onnx", content=b"kept", headers=auth).json()["files"]
    assert stored["sha256"] == hashlib.sha256(b"kept").hexdigest()
    before = sorted((daisy.home / "blobs").rglob("*"))
    for reply, status, words in (
        (http.put(f"{FILES}/m.onnx", content=b"x"), 401, "needs the token"),
        (http.delete(f"{FILES}/m.onnx"), 401, "needs the token"),
        (http.put(f"{FILES}/m.onnx", content=b"x", headers={"Authorization": "Bearer no"}), 401, "token is wrong"),
        (http.put(f"{FILES}/%2e%2e/m.onnx", content=b"x", headers=auth), 400, '".."'),
        (http.put(f"{FILES}/m.onnx/below", content=b"x", headers=auth), 400, "both a file and a folder"),
        (http.put(f"{FILES}/m.onnx", files={"f": b"x"}, headers=auth), 415, "not a form"),
        (http.put(f"{FILES}/m.onnx", content=iter([bytes(2**20)] * 11), headers=auth), 413, "limit of 10.0 MB"),
    ):
        assert (reply.status_code, words in reply.json()["error"]) == (status, True)
    assert status_of(raw(service, "GET /../token HTTP/1.1")) == 400
    assert status_of(raw(service, f"PUT {FILES}/m.onnx HTTP/1.1\r\nContent-Length: {10**12}")) == 413
    with raw(service, f"PUT {FILES}/m.onnx HTTP/1.1\r\nContent-Length: 9000000", bytes(3_000_000)):
        wait_until(lambda: list((daisy.home / "blobs").glob("*.partial")))
    wait_until(lambda: "/data/m.onnx was not stored. It was cut off" in service.output)
    assert (http.get(FILES).json()["files"], http.get(f"{FILES}/m.onnx").content) == ([stored], b"kept")
    assert sorted((daisy.home / "blobs").rglob("*")) == before


def test_reading_needs_the_token_unless_it_is_local_or_public(daisy, watched, serve):
    service = serve()

    def reads(**headers):
        return [service.http.get(path, headers=headers).status_code for path in ("/", "/queue", FILES, "/healthz")]

    assert (daisy.home / "token").stat().st_mode & 0o777 == 0o600
    assert reads() == reads(Host="bench.example", **service.auth) == [200] * 4
    assert reads(Host="bench.example") == reads(Forwarded="for=192.0.2.1") == [401, 401, 401, 200]
    daisy.configure("site: {public: true}")
    assert reads(Host="bench.example") == [200, 200, 401, 200]
    assert service.http.put(f"{FILES}/a", content=b"x").status_code == 401
    daisy.configure("site: {public: false}")
    assert reads() == [401, 401, 401, 200]
    assert service.http.get("/repositories/p", headers=service.auth).headers["location"] == "./p/"
    token, now = Token(Home(daisy.home), daisy.home / "token"), time.time()
    for signed_in, status in ((now, 200), (now - 31 * 86400, 401)):
        assert reads(Cookie=f"{token.cookie}={token.new_session(signed_in)}")[0] == status
    assert "Choose another" in daisy("serve", "--port", service.port, status=2).stderr


def test_the_storage_commands_work_through_a_server(daisy, watched, serve, tmp_path):
    service = serve()
    daisy.env["DAISY_HOME"], remote = str(tmp_path / "another-machine"), ("--server", service.url)
    (tmp_path / "set/deep").mkdir(parents=True)
    files = {"deep/é #1?%41.bin": bytes(3_000_000), "empty": b""}
    for name, content in files.items():
        (tmp_path / "set" / name).write_bytes(content)
    assert "Set DAISY_TOKEN" in daisy("storage", "put", "p", "set", *remote, status=2).stderr
    daisy.env["DAISY_TOKEN"] = service.token
    daisy("storage", "put", "p", "set", *remote)
    daisy("storage", "get", "p", "set", "copy", *remote)
    assert {name: (tmp_path / "copy" / name).read_bytes() for name in files} == files
    daisy("storage", "rm", "p", "set/deep", *remote)
    assert [file["path"] for file in daisy.json("storage", "ls", "p", *remote)["files"]] == ["set/empty"]
    assert "not in the storage" in daisy("storage", "rm", "p", "gone", *remote, status=2).stderr

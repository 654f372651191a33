import hashlib
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest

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
        (service.stranger.post("/hooks/p", content=b"{}"), 401, "no signature"),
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
    http, auth = service.stranger, service.auth
    [stored] = http.put(f"{FILES}/m.onnx", content=b"kept", headers=auth).json()["files"]
    assert stored["sha256"] == hashlib.sha256(b"kept").hexdigest()
    before = sorted((daisy.home / "blobs").rglob("*"))
    for reply, status, words in (
        (http.put(f"{FILES}/m.onnx", content=b"x"), 401, "needs the token"),
        (http.delete(f"{FILES}/m.onnx"), 401, "needs the token"),
        (http.put(f"{FILES}/m.onnx", content=b"x", headers={"Authorization": "Bearer no"}), 401, "token is wrong"),
        (http.put(f"{FILES}/%2e%2e/m.onnx", content=b"x", headers=auth), 400, '".."'),
        (http.put(f"{FILES}/m.onnx?executable=yes", content=b"x", headers=auth), 400, "true or false"),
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
    assert service.http.get(FILES).json()["files"] == [stored]
    assert service.http.get(f"{FILES}/m.onnx").content == b"kept"
    assert sorted((daisy.home / "blobs").rglob("*")) == before


def test_reading_needs_the_token_unless_it_is_public_and_stored_files_always_do(daisy, watched, serve):
    service = serve()
    service.http.put(f"{FILES}/a", content=b"x")
    (daisy.home / "site/models").mkdir()
    (daisy.home / "site/models/m.onnx").touch()
    reports = ("/", "/queue", "/repositories/p/index.html", "/badges/p/b.svg")
    stored = (FILES, f"{FILES}/a", "/storage", "/storage/p", "/models/m.onnx", "/%2e/models/m.onnx")

    def reads(client):
        return [{client.get(path).status_code for path in paths} for paths in (reports, stored, ["/healthz"])]

    assert (daisy.home / "token").stat().st_mode & 0o777 == 0o600
    for config, status in (("", 401), ("site: {public: true}", 200), ("site: {public: false}", 401)):
        daisy.configure(config)
        assert reads(service.http) == [{200}] * 3
        assert reads(service.stranger) == [{status}, {401}, {200}]
        assert service.stranger.put(f"{FILES}/a", content=b"x").status_code == 401
    assert service.http.get("/repositories/p").headers["location"] == "./p/"
    assert "Choose another" in daisy("serve", "--port", service.port, status=2).stderr


def test_a_sandboxed_step_gets_nothing_from_the_service(daisy, watched, serve, tmp_path):
    daisy.need_bubblewrap()
    daisy("repo", "add", "other", tmp_path / "other.git")
    service, secret = serve(), "/api/repositories/other/storage/secret.txt"
    service.http.put(secret, content=b"the other's weights")
    paths = (secret, "/api/repositories/other/storage", "/", "/queue", "/logs/1/0", "/healthz")
    watched.write(
        "fetch.py",
        f"""
        import http.client, os
        print("sees the token:", os.path.exists({str(daisy.home / "token")!r}))
        for path in {paths}:
            connection = http.client.HTTPConnection("127.0.0.1", {service.port})
            connection.request("GET", path)
            reply = connection.getresponse()
            print("got", reply.status, reply.read())
        """,
    )
    watched.workflow(build="python fetch.py")
    watched.push()
    service.hook()
    service.wait_for("ok")
    log = daisy.log(1)
    assert re.findall(r"got (\d+)", log) == ["401"] * 5 + ["200"]
    assert ("weights" in log, "sees the token: False" in log) == (False, True)


@pytest.mark.parametrize("remote", [False, True])
def test_a_replaced_file_stays_executable_unless_that_is_stated(daisy, watched, serve, tmp_path, remote):
    server = ("--server", serve().url) if remote else ()
    (file := tmp_path / "tool").touch()
    for mode, flags, expected in (
        (0o644, (), False),
        (0o755, (), True),
        (0o644, (), True),
        (0o755, ("--no-executable",), False),
        (0o644, (), False),
        (0o644, ("--executable",), True),
    ):
        file.chmod(mode)
        [stored] = daisy.json("storage", "put", "p", file, *flags, *server)["files"]
        assert stored["executable"] == expected
    assert daisy.json("storage", "ls", "p", *server)["files"] == [stored]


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

"""Tokens, projects, the checks against web pages, and TLS."""

import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest

from service import Server, parts, problem, scaler, sha256, until
from support import lockstep, refusal
from trials import ask, connect

PAIR = {"baseline": scaler(), "candidate": scaler(3)}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("guarded")) as server:
        server.owner = server.make_token("admin", "--project", "ours")
        server.stranger = server.make_token("admin", "--project", "theirs")
        server.reader = server.make_token("read")
        server.writer = server.make_token("write")
        server.ours = server.run(token=server.owner, **PAIR)
        files = parts(baseline=scaler())
        assert server.request("PUT", "/v1/baselines/main", server.owner, files=files).status_code == 200
        yield server


def operations(server):
    """Every operation of the OpenAPI document, aimed at what the project "ours" holds."""
    places = {"id": server.ours["id"], "n": 0, "index": 0, "sha256": sha256(scaler())}
    for template, methods in server.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            path = template.format(name="main" if "baselines" in template else "index.html", **places)
            names = [p.get("name") or p["$ref"].split("/")[-1] for p in operation.get("parameters", [])]
            query = {name: value for name, value in {"project": "ours", "output": "y"}.items() if name in names}
            body = {"files": parts(project="ours", **PAIR)} if method == "post" and "requestBody" in operation else {}
            yield operation, {"method": method, "path": path, "params": query, **body}


def test_every_route_with_every_kind_of_token(guarded):
    walked = set()
    for operation, request in operations(guarded):
        name, role = operation["operationId"], operation.get("x-role")
        tokens = (None, "lockstep_wrong", guarded.reader, guarded.stranger)
        nobody, wrong, reader, stranger = (guarded.request(token=token, **request).status_code for token in tokens)
        walked.add(name)
        if role is None:
            assert not request["path"].startswith(("/v1", "/metrics"))
            assert nobody == wrong == reader == stranger == 200, name
            continue
        assert nobody == wrong == 401, name
        assert (role == "read") == (request["method"] in ("get", "head")), name
        assert reader == ({"getModel": 404, "getGate": 422}.get(name, 200) if role == "read" else 403), name
        assert stranger in (403, 404), name
        if role == "admin":
            assert guarded.request(token=guarded.writer, **request).status_code == 403, name
    assert walked == set(re.findall(r'operation="(\w+)"', guarded.get("/metrics", guarded.reader).text))
    assert guarded.get(f"/v1/runs/{guarded.ours['id']}", guarded.owner).json()["project"] == "ours"


def test_a_project_reaches_nothing_of_anothers(guarded):
    token, known, unknown = guarded.stranger, sha256(scaler(3)), sha256(b"never seen")
    assert guarded.get("/v1/runs", token).json()["runs"] == []
    assert guarded.get("/v1/runs", token, project="").json()["runs"] == []
    assert guarded.get("/v1/baselines", token).json()["baselines"] == []
    assert guarded.get("/v1/culprits", token).json()["culprits"] == []
    own = guarded.run(token=token, baseline=scaler(5), candidate=scaler(5))["id"]
    for path in (f"/v1/runs/{own}/changes", f"/v1/runs/{own}?format=markdown"):
        problem(guarded.get(path, token, since=guarded.ours["id"]), 404)
    guarded.request("DELETE", f"/v1/runs/{own}", token)
    assert guarded.get("/v1/trend", token, output="y").json()["points"] == []
    problem(guarded.post(token=token, candidate=scaler(), **{"baseline-name": "main"}), 422)
    details = [
        problem(guarded.post(token=token, baseline=f"sha256:{digest}", candidate=b"x"), 422).replace(digest, "")
        for digest in (known, unknown)
    ]
    assert details[0] == details[1]
    problem(guarded.request("PUT", "/v1/baselines/b", token, files=parts(baseline=f"sha256:{known}")), 422)
    problem(guarded.request("PUT", "/v1/baselines/b", token, files=parts(baseline=b"x", project="ours")), 403)
    problem(guarded.request("PUT", f"/v1/blobs/{known}", token, data=b""), 422)
    assert guarded.request("HEAD", f"/v1/blobs/{known}", token).status_code == 404
    assert guarded.request("PUT", f"/v1/blobs/{known}", token, data=scaler(3)).status_code == 201
    assert guarded.request("HEAD", f"/v1/blobs/{known}", token).status_code == 200


def test_tokens_are_hashed_and_revoking_the_last_opens_nothing(tmp_path):
    with Server(tmp_path) as server:
        assert server.get("/v1/runs").status_code == 200
        token = server.make_token("read", "--name", "dashboard")
        assert server.get("/v1/runs", token).status_code == 200
        listed = lockstep("token", "list", "--data", server.data, status=0).stdout.splitlines()[1].split("\t")
        assert listed[1:4] + listed[5:] == ["read", "*", "active", "dashboard"]
        lockstep("token", "revoke", listed[0], "--data", server.data, status=0)
        assert "revoked" in problem(server.get("/v1/runs", token), 401)
        assert server.get("/v1/runs").headers["WWW-Authenticate"].startswith("Bearer")
    assert not any(token.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert "no token 9" in refusal("token", "revoke", 9, "--data", server.data)


def test_it_listens_beyond_loopback_only_with_tokens_or_when_told(tmp_path):
    offline = ["unshare", "-rn"]  # a network of its own, which nothing can reach
    if subprocess.run([*offline, "true"], capture_output=True, check=False).returncode:
        pytest.skip("this user cannot make a network namespace")
    exposed = Server(tmp_path, "--listen", "0.0.0.0:0", prefix=offline)
    with pytest.raises(AssertionError, match="refusing to listen.*--allow-unauthenticated"), exposed:
        pass
    with Server(tmp_path, "--listen", "0.0.0.0:0", "--allow-unauthenticated", prefix=offline) as told:
        assert told.url.startswith("http://0.0.0.0:")
    exposed.make_token("read")
    with exposed:
        assert exposed.url.startswith("http://0.0.0.0:")


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://page.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Host": "localhost.example"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
    ],
)
def test_a_web_page_can_neither_post_nor_read(server, headers):
    problem(server.post(headers=headers, **PAIR), 403)
    problem(server.request("GET", "/v1/runs", headers=headers), 403)
    assert server.get("/v1/runs").json()["runs"] == []


def test_the_viewer_and_named_hosts_are_let_in(tmp_path):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    with Server(tmp_path, env={"LOCKSTEP_ALLOW_HOST": "one.example,two.example"}) as server:
        for headers in ({"Origin": server.url}, {"Host": "two.example:80"}, {"Host": "[::1]:80"}, link):
            assert server.request("GET", "/v1/runs", headers=headers).status_code == 200


def test_tls(tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    with Server(tmp_path, "--tls-cert", certificate, "--tls-key", key) as server:
        server.session.verify = str(certificate)
        assert server.url.startswith("https://")
        run = server.run(**PAIR)
        assert server.get(f"/v1/runs/{run['id']}/rows/0/tensor").content.startswith(b"\x93NUMPY")
    assert "both" in refusal("serve", "--listen", "127.0.0.1:0", "--data", server.data, "--tls-key", key)


def status_for(user, server, path):
    command = ["curl", "-s", "--noproxy", "*", "-w", "%{stderr}%{http_code}", server.url + path]
    done = subprocess.run(command, user=user, cwd="/", capture_output=True, text=True, check=True)
    return int(done.stderr), done.stdout


# Runs a command under a seccomp filter that denies it sockets of the family AF_NETLINK, as some sandboxes do.
WITHOUT_NETLINK = """
import ctypes as c, os, sys
seccomp = c.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = c.c_void_p
rules, family_is_netlink = c.c_void_p(seccomp.seccomp_init(0x7FFF0000)), (c.c_uint32 * 6)(0, 4, 16, 0, 0, 0)
socket = seccomp.seccomp_syscall_resolve_name(b"socket")
assert not seccomp.seccomp_rule_add_array(rules, 0x50061, socket, 1, family_is_netlink) + seccomp.seccomp_load(rules)
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can send a request as another user")
@pytest.mark.parametrize("prefix", [(), (sys.executable, "-c", WITHOUT_NETLINK)], ids=["netlink", "table"])
def test_without_tokens_it_serves_only_its_own_user(tmp_path, prefix):
    with Server(tmp_path, prefix=prefix) as server:
        assert status_for("root", server, "/v1/runs")[0] == status_for("nobody", server, "/healthz")[0] == 200
        for path in ("/v1/runs", "/metrics"):
            status, said = status_for("nobody", server, path)
            assert status == 403 and "lockstep token create" in said
    with Server(tmp_path, "--allow-unauthenticated", prefix=prefix) as server:
        assert status_for("nobody", server, "/v1/runs")[0] == 200


def test_without_tokens_it_serves_no_proxy(server):
    assert "token create" in problem(server.post(headers={"X-Forwarded-For": "192.0.2.1"}, **PAIR), 403)


def dribble_until_closed(server, start, count, enough=all):
    """Connections that send a byte now and then. The test fails unless the server closes enough."""
    with ExitStack() as stack:
        address = ("127.0.0.1", urlsplit(server.url).port)
        held = [stack.enter_context(socket.create_connection(address)) for _ in range(count)]
        for connection in held:
            connection.sendall(start.encode())

        def is_closed(connection):
            try:
                return not connection.send(b"a")
            except OSError:
                return True

        until(lambda: enough(map(is_closed, held)), 8)


UPLOAD = "POST /v1/runs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100000\r\n\r\n"


@pytest.mark.parametrize("start", [UPLOAD, UPLOAD.replace("POST /v1/runs", "GET /healthz"), "GET / HTTP/1.1\r\nA: "])
def test_a_stranger_cannot_keep_a_connection_by_dribbling(tmp_path, start):
    with Server(tmp_path, "--idle-timeout", 0.3) as server:
        server.make_token("write")
        dribble_until_closed(server, start, 2)


def test_strangers_give_way_when_every_connection_is_taken(tmp_path):
    with Server(tmp_path, "--max-connections", 4) as server:
        token = server.make_token("write")
        with closing(connect(server)) as known:
            assert ask(known, "GET", "/v1/runs", Authorization=f"Bearer {token}")[0] == 200
            dribble_until_closed(server, UPLOAD, 3, any)
            assert ask(known, "GET", "/healthz")[0] == server.get("/healthz").status_code == 200

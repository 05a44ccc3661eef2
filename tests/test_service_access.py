"""Tokens, projects, the checks against web pages, and TLS."""

import re
import subprocess

import pytest

from service import Server, parts, problem, scaler, sha256
from support import lockstep, refusal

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

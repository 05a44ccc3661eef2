"""Forms as real clients send them, and the server behind a real proxy."""

import random
import re
import shutil
import socket
import subprocess
import time
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import expect

from browser import chromium
from service import EXAMPLE, Server, problem, scaler, sha256, until
from support import ROOT
from trials import ask, connect

MODEL = scaler()
PLAIN = 'Content-Disposition: form-data; name="model"; filename="m.onnx"'


def form(headers=PLAIN, before="", after="\r\n", content=MODEL):
    start = f"{before}--edge\r\nContent-Disposition: form-data; name=kind\r\n\r\ntrace\r\n--edge\r\n{headers}\r\n\r\n"
    return start.encode() + content + f"\r\n--edge--{after}".encode()


def post(server, body, parameters="boundary=edge"):
    headers = {"Content-Type": f"multipart/form-data; {parameters}"}
    return server.request("POST", "/v1/runs?wait=60", headers=headers, data=body)


@pytest.mark.parametrize(
    ("body", "parameters", "file_name"),
    [
        (
            form("Content-Disposition: form-data; name=model; filename=m.onnx; filename*=utf-8''m.onnx"),
            'boundary="edge"',
            "m.onnx",
        ),
        (
            form(
                "Content-Disposition: form-data; name=model; "
                "filename=\"=?utf-8?B?w6kub25ueA==?=\"; filename*=UTF-8''%C3%A9.onnx"
            ),
            "boundary=edge",
            "é.onnx",
        ),
        (form(), "boundary=edge; charset=UTF-8", "m.onnx"),
        (form(), "charset=UTF-8;BOUNDARY=edge", "m.onnx"),
        (form(after="\r\n\r\n"), "boundary=edge", "m.onnx"),
        (form(before="A preamble.\r\n", after=""), "boundary=edge", "m.onnx"),
        (
            form(
                'content-type: a/b; name="x"\r\ncontent-disposition:form-data;filename="a; name=\\"b\\"";name="model"'
            ),
            "boundary=edge",
            'a; name_"b"',
        ),
        (
            form(PLAIN.replace("m.onnx", "C:\\models\\m.onnx") + "\r\nContent-Transfer-Encoding: binary"),
            "boundary=edge",
            "m.onnx",
        ),
    ],
    ids=[
        "dotnet",
        "dotnet beyond ascii",
        "charset last",
        "charset first",
        "epilogue",
        "preamble",
        "quoting",
        "windows",
    ],
)
def test_a_form_as_a_real_client_sends_it(server, body, parameters, file_name):
    run = post(server, body, parameters).json()
    assert run["state"] == "done"
    assert run["request"] == [{"name": "model", "sha256": sha256(MODEL), "file_name": file_name, "size": len(MODEL)}]


@pytest.mark.parametrize(
    ("body", "parameters", "words"),
    [
        (form(), "charset=UTF-8", "no boundary"),
        (form(), "boundary=other", "lacks the boundary"),
        (form(content=b"a\r\n--edgeb\r\n\r\n"), "boundary=edge", "within a part"),
        (form("Content-Type: text/plain"), "boundary=edge", "no name"),
        (form(PLAIN + "\r\nContent-Transfer-Encoding: base64"), "boundary=edge", "as they are"),
        (form(PLAIN + " " * 20_000), "boundary=edge", "16 KiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_form_says_how(server, body, parameters, words):
    assert words in problem(post(server, body, parameters), 400)


def test_a_form_is_the_same_however_it_is_cut(server):
    chance = random.Random(0)

    def pieces(body):
        while body:
            size = chance.choice([1, 2, 5, 40])
            yield body[:size]
            body = body[size:]
            time.sleep(0.0002)

    with closing(connect(server)) as connection:
        for _ in range(10):
            content = b"".join(chance.choices([b"\r\n", b"\r\n--edg", b"-", b"\r", b"\0", b"x--edge"], k=30))
            body = (pieces(form(content=content)), "multipart/form-data; boundary=edge")
            assert ask(connection, "POST", "/v1/runs", body)[1]["request"][0]["sha256"] == sha256(content)


@contextmanager
def behind_nginx(folder, *flags):
    """A server whose `url` is a sub-path of an nginx that is set up as the manual says."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    public = f"http://127.0.0.1:{port}/lockstep"
    with Server(folder, "--public-url", f"{public}/", *flags) as server:
        location = re.search(r"```nginx\n(.*?)```", (ROOT / "docs" / "operating.md").read_text(), re.S)[1]
        scratch = "".join(f"{use}_temp_path .;" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {scratch}"
            f"server {{ listen 127.0.0.1:{port}; {location.replace('http://127.0.0.1:8080', server.url)} }} }}"
        )
        command = [shutil.which("nginx") or "/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        with subprocess.Popen(command) as nginx:
            try:
                until((folder / "nginx.pid").exists, 10)
                server.url = public
                yield server
            finally:
                nginx.terminate()


def test_the_api_behind_a_proxy(tmp_path):
    with behind_nginx(tmp_path) as server:
        assert "token create" in problem(server.get("/v1/runs"), 403)
        token = server.make_token("write")
        location = server.submit(token=token, baseline=scaler(padding=3 << 20), candidate=scaler(3))
        path = location.removeprefix(server.url)
        run = server.get(path, token, wait=60).json()
        assert location == f"{server.url}/v1/runs/{run['id']}"
        for name in ("text", "rows", "json", "markdown", "junit", "html"):
            assert f"{server.url}/#/runs/{run['id']}" in server.get(path, token, format=name).text, name
        assert server.get(f"{path}/rows/0/tensor", token).content.startswith(b"\x93NUMPY")
        assert server.get("/openapi.json").json()["servers"] == [{"url": server.url}]
        mistakes = [{"colour": "red"}, {"baseline-name": "none"}, {"baseline": f"sha256:{sha256(b'')}"}]
        answers = [
            server.get("/v2"),
            server.get("/v1/trend", token),
            *(server.post(token=token, **m) for m in mistakes),
        ]
        assert all(f" {server.url}/" in answer.json()["detail"] for answer in answers)


def test_the_viewer_behind_a_proxy(tmp_path):
    with behind_nginx(tmp_path, "--allow-unauthenticated") as server, chromium() as browser:
        page, failures = browser.new_page(), []
        page.on("response", lambda response: response.ok or failures.append(response.url))
        page.goto(f"{server.url}/#/new")
        for name, file in (("baseline", "baseline.onnx"), ("candidate", "candidate.onnx"), ("inputs", "inputs.npz")):
            page.get_by_label(name).set_input_files(EXAMPLE / file)
        page.get_by_role("button", name="Start the run").click()
        expect(page.get_by_text("Softmax").first).to_be_visible(timeout=60_000)
        assert page.url.startswith(
            server.get(f"/v1/runs/{server.get('/v1/runs').json()['runs'][0]['id']}").json()["url"]
        )
        assert failures == []
        problem(server.request("GET", "/v1/runs", headers={"Origin": server.url.split("/lockstep")[0][:-1]}), 403)

"""A daemon for tests: `with Server(folder) as server`, or the `server` fixture, which lasts a module."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import requests
from onnx import TensorProto, helper

from support import BINARY, ROOT, lockstep, make_model

EXAMPLE = ROOT / "deploy" / "example"


def until(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return value


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def parts(**fields):
    """Multipart parts. A Path, bytes or (file name, bytes) is an upload; a list repeats its field."""

    def part(name, value):
        if isinstance(value, Path):
            return value.name, value.read_bytes()
        if isinstance(value, bytes):
            return name, value
        return value if isinstance(value, tuple) else (None, str(value))

    listed = {name: value if isinstance(value, list) else [value] for name, value in fields.items()}
    return [(name, part(name, value)) for name, values in listed.items() for value in values]


def problem(response, status):
    """The detail of a problem document with this status."""
    assert response.status_code == status, response.text
    assert response.headers["Content-Type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()["detail"]


def scaler(factor=2.0, padding=0):
    """The bytes of a small model: y = relu(x * factor)."""
    nodes = [helper.make_node("Mul", ["x", "factor"], ["scaled"], "scale"), helper.make_node("Relu", ["scaled"], ["y"])]
    model = make_model(nodes, {"x": (np.float32, [2, 8])}, {"y": (np.float32, [2, 8])}, {"factor": np.float32(factor)})
    model.doc_string = "." * padding
    return model.SerializeToString()


def chain(length, first="Abs"):
    """The bytes of a model with as many nodes, and so as many rows."""
    names = ["x", *(f"/layers.{n}/activation_output_0" for n in range(length - 1)), "y"]
    kinds = [first, *(("Sin", "Exp")[n % 2] for n in range(length - 1))]
    nodes = [helper.make_node(kind, [names[n]], [names[n + 1]], f"/layers.{n}/{kind}") for n, kind in enumerate(kinds)]
    return make_model(nodes, {"x": (np.float32, [2, 8])}, {"y": (np.float32, [2, 8])}).SerializeToString()


def endless():
    """The fields of a run that would take many minutes."""
    flag = [helper.make_tensor_value_info(name, TensorProto.BOOL, []) for name in ("go", "go_on")]
    value = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1 << 18]) for name in ("a", "b")]
    count = helper.make_tensor_value_info("i", TensorProto.INT64, [])
    steps = [helper.make_node("Identity", ["go"], ["go_on"]), helper.make_node("Atan", ["a"], ["b"])]
    body = helper.make_graph(steps, "body", [count, flag[0], value[0]], [flag[1], value[1]])
    loop = helper.make_node("Loop", ["", "yes", "x"], ["y"], body=body)
    model = make_model([loop], {"x": (np.float32, [1 << 18])}, ["y"], {"yes": np.array(True)})
    return {"kind": "trace", "model": model.SerializeToString()}


class Server:
    """`folder` holds its data and its log. It listens on a free loopback port, at `url`."""

    def __init__(self, folder, *flags, prefix=(), binary=BINARY, env=None, threads=1):
        self.data, self.log_file = Path(folder) / "data", Path(folder) / "server.log"
        flags = [*(["--threads", threads] if threads else []), *flags]
        self.command = [*prefix, binary, "serve", "--listen", "127.0.0.1:0", "--data", self.data, *flags]
        self.env = {**os.environ, **(env or {})}
        self.session = requests.Session()
        self.session.trust_env = False

    def start(self):
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(list(map(str, self.command)), stderr=log, env=self.env)
        until(lambda: self.events("listening") or self.process.poll() is not None)
        assert self.process.poll() is None, self.log_file.read_text()
        self.url = self.events("listening")[0]["url"]
        return self

    def stop(self):
        """Stops it without waiting for runs. A crash or a sanitizer's finding fails the test."""
        self.session.close()
        self.process.send_signal(signal.SIGTERM)
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(120) == 0, self.log_file.read_text()[-6000:]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        """Starts it again, once it has ended."""
        self.process.wait(60)
        self.start()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    def events(self, name):
        lines = self.log_file.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if f'"event":"{name}"' in line]

    def workers(self):
        """The process ids of its children."""
        found = []
        for children in Path(f"/proc/{self.process.pid}/task").glob("*/children"):
            with suppress(OSError):
                found += map(int, children.read_text().split())
        return found

    def make_token(self, role, *flags):
        return lockstep("token", "create", "--data", self.data, "--role", role, *flags, status=0).stdout.strip()

    def request(self, method, path, token=None, headers=None, **more):
        headers = {**({"Authorization": f"Bearer {token}"} if token else {}), **(headers or {})}
        return self.session.request(method, self.url + path, headers=headers, timeout=300, **more)

    def get(self, path, token=None, **query):
        return self.request("GET", path, token, params=query)

    def post(self, query="", token=None, headers=None, **fields):
        return self.request("POST", f"/v1/runs{query}", token, headers, files=parts(**fields))

    def submit(self, **fields):
        """The path of a new run, without waiting for it."""
        response = self.post(**fields)
        assert response.status_code == 202, response.text
        return response.headers["Location"]

    def run(self, **fields):
        """The report of a run, with its rows."""
        response = self.post("?wait=240", **fields)
        assert response.status_code == 201, response.text
        return response.json()

    def start_endless(self, **fields):
        """The path of a run whose worker is under way."""
        path = self.submit(**endless(), **fields)

        def under_way():
            run = self.get(path).json()
            assert run["finished_at"] is None, run["summary"]
            return run.get("progress", {}).get("phase", "starting") != "starting"

        until(under_way)
        return path

    def pages(self, path, member, **query):
        """Every item of a paged list."""
        items = []
        while True:
            response = self.get(path, **query)
            assert response.status_code == 200, response.text
            items += response.json()[member]
            query["cursor"] = response.json()["next"]
            if query["cursor"] is None:
                return items


def server_whose_workers_report(folder, head, rows=b""):
    (folder / "head.json").write_bytes(head)
    (folder / "rows.jsonl").write_bytes(rows)
    script = "import shutil, sys; [shutil.copy(name, sys.argv[-1] + '/out') for name in sys.argv[1:3]]"
    return Server(folder, "--worker-launcher", f'{sys.executable} -c "{script}" {folder}/head.json {folder}/rows.jsonl')


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running

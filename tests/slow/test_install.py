"""Installed outside the checkout, Lockstep serves a comparison and the viewer. Each test builds it anew."""

import os
import re
import shutil
import socket
import subprocess

import requests

from service import EXAMPLE, Server, parts
from support import MODELS, ROOT


def run(*command, **popen):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **popen).stdout


def clone(folder):
    run("git", "clone", "--quiet", f"file://{ROOT}", folder / "clone")
    return folder / "clone"


def assert_serves(url):
    bert = MODELS / "bert"
    files = parts(baseline=bert / "base.onnx", candidate=bert / "optimised.onnx", inputs=bert / "inputs.npz")
    report = requests.post(f"{url}/v1/runs?wait=60", files=files, timeout=90).json()
    assert report["passed"] and report["rows"]
    assets = re.findall(r'(?:src|href)="/?(static/[^"]+)"', requests.get(url, timeout=30).text)
    assert assets and all(requests.get(f"{url}/{asset}", timeout=30).ok for asset in assets)
    return report


def test_the_package(tmp_path):
    source, root = clone(tmp_path), tmp_path / "root"
    package = run(source / "deploy" / "build-deb").strip()
    assert "libsqlite3-0 (>= 3.38)" in run("dpkg-deb", "--field", package, "Depends")
    run("dpkg-deb", "--extract", package, root)
    shutil.rmtree(source)
    assert (root / "usr/share/man/man1/lockstep.1.gz").exists()
    assert (root / "lib/systemd/system/lockstep.service").exists()
    with Server(tmp_path, binary=root / "usr/bin/lockstep") as server:
        assert_serves(server.url)
        assert server.run(baseline=EXAMPLE / "baseline.onnx", candidate=EXAMPLE / "candidate.onnx")["culprits"]


def test_deploy_run_in_a_clone(tmp_path):
    script = clone(tmp_path) / "deploy" / "run"
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    env = {**os.environ, "LOCKSTEP_LISTEN": address}
    try:
        printed = run(script, env=env)
        assert "Softmax" in printed and f"http://{address}/#/runs/" in printed
        report = assert_serves(f"http://{address}")
        run(script, env=env)
        assert requests.get(f"http://{address}/v1/runs/{report['id']}?format=json", timeout=30).json() == report
    finally:
        run(script, "stop")

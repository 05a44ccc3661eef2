"""The manual's examples, run word for word, and the OpenAPI document held to the truth."""

import os
import pty
import re
import shutil
import signal
import subprocess
import time
from xml.etree import ElementTree

import onnx
import pytest
import yaml

from service import EXAMPLE, Server, endless, parts, until
from support import BINARY, ROOT
from trials import schema_trial

PAGES = ["api.md", "ci.md", "operating.md"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)


@pytest.fixture
def fresh(tmp_path):
    """A new server, and a folder with the example and the CI script."""
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    shutil.copy(ROOT / "deploy" / "lockstep-ci", tmp_path)
    with Server(tmp_path) as server:
        path = f"{BINARY.parent}:{os.environ['PATH']}"
        names = {"URL": server.url, "LOCKSTEP_URL": server.url, "LOCKSTEP_DATA": str(server.data)}
        server.shell = {"cwd": tmp_path, "env": {**os.environ, **names, "PATH": path, "no_proxy": "*"}}
        yield server


def bash(server, script, status=0):
    done = subprocess.run(["bash", "-euo", "pipefail", "-c", script], capture_output=True, text=True, **server.shell)
    assert done.returncode == status, done.stdout[-2000:] + done.stderr
    return done.stdout


@pytest.mark.parametrize("page", PAGES)
def test_every_example_runs(fresh, page):
    """A command marked "# fails" must end as curl does on a refusal, or as a failed run does."""
    script = "\n".join(blocks(page, "sh"))
    assert "curl" in script
    bash(fresh, script.replace("# fails", "&& exit 9 || [[ $? == 22 || $? == 1 ]]"))


def curl_commands(text):
    return re.findall(r"^ *(?:\w+=\$\()?curl (?:.*\\\n)*.*", text, re.M)


def test_every_other_curl_example_runs(fresh, tmp_path):
    for folder, name in (("old", "baseline.onnx"), ("new", "candidate.onnx")):
        (tmp_path / folder).mkdir()
        external = {"save_as_external_data": True, "location": "model.onnx.data"}
        onnx.save(onnx.load(EXAMPLE / name), tmp_path / folder / "model.onnx", **external)
        shutil.make_archive(tmp_path / folder, "zip", tmp_path / folder)
    covered = curl_commands("".join(block for page in PAGES for block in blocks(page, "sh")))
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    others = [command for page in pages for command in curl_commands(page.read_text()) if command not in covered]
    for command in others:
        assert "localhost:8080/v1/runs" in command
        bash(fresh, command.replace("localhost:8080", fresh.url.removeprefix("http://")))
    runs = [fresh.get(f"/v1/runs/{run['id']}", wait=60).json() for run in fresh.get("/v1/runs").json()["runs"]]
    assert others and [run["state"] for run in runs] == ["done"] * len(others)


def test_the_wrappers(fresh, tmp_path):
    github, gitlab = map(yaml.safe_load, blocks("ci.md", "yaml"))
    submit, summarise = (step["run"] for step in github["jobs"]["lockstep"]["steps"] if "run" in step)
    token = fresh.make_token("write", "--project", "org/app")
    files = parts(baseline=EXAMPLE / "baseline.onnx", inputs=EXAMPLE / "inputs.npz")
    fresh.request("PUT", "/v1/baselines/main", token, files=files)
    env = fresh.shell["env"]
    env.update(LOCKSTEP_TOKEN=token, LOCKSTEP_REPORTS="reports", GITHUB_STEP_SUMMARY="summary.md")
    env.update(GITHUB_REPOSITORY="org/app", GITHUB_HEAD_REF="", GITHUB_REF_NAME="one", GITHUB_SHA="1")
    env.update(CI_PROJECT_PATH="org/app", CI_COMMIT_REF_NAME="two", CI_COMMIT_SHA="2")

    assert "Softmax" in bash(fresh, submit, status=1)
    bash(fresh, summarise)
    assert "Softmax" in (tmp_path / "summary.md").read_text()
    shutil.copy(EXAMPLE / "baseline.onnx", tmp_path / "candidate.onnx")
    bash(fresh, *gitlab["lockstep"]["script"])
    junit = ElementTree.parse(tmp_path / gitlab["lockstep"]["artifacts"]["reports"]["junit"])
    assert junit.findall(".//testcase") and not junit.findall(".//failure")
    runs = fresh.get("/v1/runs", token).json()["runs"]
    assert [(run["branch"], run["commit"], run["passed"]) for run in runs] == [("two", "2", True), ("one", "1", False)]
    assert sum("/v1/blobs/" in event["path"] and event["method"] == "PUT" for event in fresh.events("request")) == 1
    for mistake in ("candidate=@inputs.npz baseline-name=main", "candidate=@nothing.onnx", "colour=red"):
        bash(fresh, f"./lockstep-ci {mistake}", status=2)


def test_the_script_takes_a_file_name_as_it_is(fresh, tmp_path):
    shutil.copy(EXAMPLE / "baseline.onnx", tmp_path / "net [v2] {a,b}.onnx")
    bash(fresh, "./lockstep-ci kind=trace 'model=@net [v2] {a,b}.onnx'")


def test_the_script_sends_external_data_by_its_location(fresh, tmp_path):
    (tmp_path / "out" / "weights").mkdir(parents=True)
    external = {"save_as_external_data": True, "location": "weights/w.bin", "size_threshold": 0}
    onnx.save(onnx.load(EXAMPLE / "baseline.onnx"), tmp_path / "out" / "model.onnx", **external)
    shutil.copy(tmp_path / "out" / "weights" / "w.bin", tmp_path / "moved")
    for data in (
        "candidate-data=@out/weights/w.bin",
        "candidate=@./out/weights/w.bin",
        "candidate-data=@moved;filename=weights/w.bin",
    ):
        bash(fresh, f"./lockstep-ci baseline=@baseline.onnx candidate=@out/model.onnx '{data}'")


def test_the_script_outlasts_a_kill_during_its_poll(fresh):
    fresh.command += ["--listen", fresh.url.removeprefix("http://")]
    busy = [fresh.start_endless() for _ in range(2)]
    with subprocess.Popen(["./lockstep-ci", "kind=trace", "model=@baseline.onnx"], **fresh.shell) as job:
        (queued,) = until(lambda: fresh.get("/v1/runs", state="queued").json()["runs"])
        time.sleep(0.4)
        fresh.kill()
        fresh.start()
        for path in busy:
            fresh.request("POST", f"{path}/cancel")
    assert job.returncode == 0 and fresh.get("/v1/runs").json()["runs"][0]["id"] == queued["id"]


def test_the_script_draws_a_bar_and_cancels_with_its_job(fresh, tmp_path):
    (tmp_path / "endless.onnx").write_bytes(endless()["model"])
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        ["./lockstep-ci", "kind=trace", "model=@endless.onnx"], stderr=terminal, **fresh.shell
    ) as job:
        os.close(terminal)
        shown = b""
        while len(shown) < 1000 and not (drawn := re.search(rb"\[[# ]{30}\] running \w+", shown)):
            shown += os.read(screen, 1000)
        job.send_signal(signal.SIGTERM)
    os.close(screen)
    assert drawn and job.returncode == 2
    until(lambda: fresh.get("/v1/runs", state="cancelled").json()["runs"])


def test_the_manual_has_every_setting():
    flags = re.findall(r"^  (--[\w-]+)", subprocess.check_output([BINARY, "serve", "--help"], text=True), re.M)
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("operating.md", "limits.md"))
    assert len(flags) > 10 and [flag for flag in flags if f"`{flag}" not in manual] == []


def test_the_systemd_unit(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd is not installed")
    unit = tmp_path / "lockstep.service"
    unit.write_text((ROOT / "deploy" / unit.name).read_text().replace("/usr/bin/lockstep", str(BINARY)))
    verified = subprocess.run(
        ["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True, check=True
    )
    assert unit.name not in verified.stderr


def test_schemathesis_finds_the_document_true(fresh, tmp_path):
    schema_trial(fresh, tmp_path, "--max-examples", "2", "--phases", "fuzzing", "--exclude-method", "DELETE")

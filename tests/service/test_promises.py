"""Two promises: data that a release wrote stays readable, and scripts written against it keep working.

Each folder of tests/data/promises was recorded from one release, by tests/data/promises/record.py.
Never change one to make this test pass.
"""

import json
import shutil

import pytest

from promises import FOLDER, Stage, assert_kept
from service import Server

RELEASES = sorted(path.parent for path in FOLDER.glob("*/steps.json"))


def upgraded(step):
    """The changelog's upgrade step for a script that lets a fault through by a loose tolerance."""
    if "tolerance" in step.get("form", {}):
        return step | {"form": step["form"] | {"fail-on": "outputs"}}
    if "--atol" in step.get("command", ""):
        return step | {"command": step["command"] + " --fail-on outputs"}
    return step


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_its_data_and_its_scripts_still_work(release, tmp_path):
    shutil.copytree(release, tmp_path, dirs_exist_ok=True)
    recording = json.loads((release / "steps.json").read_text())
    with Server(tmp_path) as server:
        stage = Stage(server, tmp_path, recording["tokens"])
        for step in recording["steps"]:
            assert_kept(
                step["expect"],
                stage.play(upgraded(step) if release.name == "0.1.0" else step),
                str(step.get("request") or step["command"]),
            )


def test_a_broken_promise_is_noticed():
    assert RELEASES
    assert_kept({"a": [{"b": "<number>"}]}, {"a": [{"b": 1, "new": 2}]}, "")
    for found in ({}, {"a": []}, {"a": [{"b": "1"}]}, {"a": [{"c": 1}]}):
        with pytest.raises(AssertionError):
            assert_kept({"a": [{"b": "<number>"}]}, found, "")

"""Replays what the fuzzers have found, and fails each allocation of a small run in turn."""

import json
import subprocess

import numpy as np
import pytest
from onnx.helper import make_node

from support import BINARY, ROOT, make_model, save_arrays, save_model

TOOLS = BINARY.parent / "tests" / "fuzz"
FOUND = ROOT / "tests" / "fuzz" / "found"


@pytest.mark.parametrize("target", sorted(folder.name for folder in FOUND.iterdir()))
def test_earlier_findings_stay_mended(target):
    files = sorted((FOUND / target).iterdir())
    done = subprocess.run([TOOLS / "replay", target, *files], capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr[-4000:]
    assert done.stderr.splitlines() == list(map(str, files))


def small_model(alpha):
    nodes = [
        make_node("MatMul", ["x", "w"], ["product"]),
        make_node("LeakyRelu", ["product"], ["active"], alpha=alpha),
        make_node("Transpose", ["active"], ["y"]),
    ]
    weights = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)
    return make_model(nodes, {"x": (np.float32, ["n", 3])}, ["y"], {"w": weights})


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("compare baseline=a.onnx candidate=b.onnx inputs=x.npz", "alpha"),
        ("compare baseline=a.onnx candidate=b.onnx align=sequence", "differs"),
        ("compare baseline=a.onnx candidate=b.onnx mode=nodes", "alpha"),
        ("check model=a.onnx inputs=x.npz expected=y.npz references=y.npz", "differs"),
        ("trace model=a.onnx", "LeakyRelu"),
    ],
)
def test_each_allocation_may_fail(arguments, says, tmp_path):
    save_model(tmp_path / "a.onnx", small_model(0.1))
    save_model(tmp_path / "b.onnx", small_model(0.5))
    save_arrays(tmp_path / "x.npz", {"x": np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)})
    save_arrays(tmp_path / "y.npz", {"y": np.ones((4, 2), np.float32)})
    command = [TOOLS / "allocations", *arguments.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr[-4000:]
    tally = json.loads(done.stdout)
    usual = tally.pop("usual")
    print(arguments, tally)
    assert usual["state"] == "done"
    assert says in json.dumps(usual)
    assert tally["refused"] > 100

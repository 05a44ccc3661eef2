"""`--align sequence --fill ramp --format rows` beside `python -m onnx_array_api compare`."""

import subprocess
import sys

import numpy as np
import pytest
from onnx import helper

from support import MODELS, lockstep, make_model, save_model

pytest.importorskip("onnx_array_api", reason="pip install onnx-array-api")

WIDTH = 90


def both_tools(first, second, *options):
    arguments = ["compare", "-m1", first, "-m2", second, "-c", WIDTH, "-d", 0, *options]
    command = [sys.executable, "-m", "onnx_array_api", *map(str, arguments)]
    theirs = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    ours = lockstep(*arguments, "--align", "sequence", "--fill", "ramp", "--format", "rows", "--threads", 1).stdout
    return [[line.rstrip() for line in text.splitlines() if line[:3].isdigit()] for text in (ours, theirs)]


def small_model(path, *op_types, dtype=np.float32):
    nodes = [helper.make_node("MatMul", ["X", "W"], ["r0"], name="product")]
    nodes += [helper.make_node(op, [f"r{k}"], [f"r{k + 1}"], name=f"n{k}") for k, op in enumerate(op_types)]
    weight = {"W": np.arange(-6, 10).reshape(4, 4).astype(dtype)}
    declared = (dtype, ["batch", "rows", 4])
    return save_model(path, make_model(nodes, {"X": declared}, {nodes[-1].output[0]: declared}, weight))


@pytest.mark.parametrize("mode", ["execute", "nodes"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["Abs"], ["Abs"]),
        (["Abs"], ["Relu"]),
        (["Neg", "Abs", "Sqrt"], ["Abs", "Sqrt"]),
        (["Floor"], ["Identity", "Floor", "Sign", "Exp"]),
    ],
)
def test_small_pairs_give_the_same_lines(tmp_path, first, second, mode):
    paths = small_model(tmp_path / "a.onnx", *first), small_model(tmp_path / "b.onnx", *second)
    ours, theirs = both_tools(*paths, "-m", mode)
    assert len(ours) > 4 and ours == theirs


def sides(lines, which):
    return [side for line in lines if (side := (line + " ").split(" | ")[which].strip(" |"))]


@pytest.mark.parametrize(
    ("family", "variant"), [("resnet", "optimised"), ("resnet", "dynamo"), ("unet", "optimised"), ("llama", "dynamo")]
)
def test_exported_pairs_give_the_same_lines(family, variant):
    ours, theirs = both_tools(MODELS / family / "base.onnx", MODELS / family / f"{variant}.onnx")
    assert sides(ours, 1) == sides(theirs, 1)
    assert sides(ours, 2) == sides(theirs, 2)
    assert ours == theirs

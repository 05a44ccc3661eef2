"""`--align sequence --fill ramp --format rows` beside `python -m onnx_array_api compare`."""

import subprocess
import sys

import numpy as np
import pytest
from onnx import helper

from support import MODELS, lockstep, make_model, save_model

pytest.importorskip("onnx_array_api", reason="pip install onnx-array-api")

WIDTH = 90
SUMMARY = slice(37, 41)  # within a side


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


def without_summary(side):
    return side[: SUMMARY.start] + side[SUMMARY.stop :]


# The first model has fixed sizes, since that tool would give the second a batch of 1 whatever it declares.
@pytest.mark.parametrize(("first", "second"), [("resnet/dynamo", "resnet/base"), ("unet/base", "unet/base")])
def test_exported_pairs_give_the_same_lines(first, second):
    ours, theirs = both_tools(MODELS / f"{first}.onnx", MODELS / f"{second}.onnx")
    assert len(ours) > 50 and ours == theirs


def test_a_transformer_differs_only_in_sums_of_probabilities():
    """A softmax's quarters sum to a whole number, give or take rounding, so truncation may go either way."""
    ours, theirs = both_tools(MODELS / "llama/dynamo.onnx", MODELS / "llama/base.onnx")
    for which in (1, 2):
        pairs = list(zip(sides(ours, which), sides(theirs, which), strict=True))
        assert len(pairs) > 100 and all(without_summary(a) == without_summary(b) for a, b in pairs)
        for a, b in pairs:
            assert a == b or ("2x4x12x12" in a and set(a[SUMMARY] + b[SUMMARY]) <= {"X", "Y"})

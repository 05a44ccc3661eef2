"""An initializer that is also an input is only that input's default."""

import numpy as np
import pytest
from onnx.helper import make_node

from support import evaluate, make_model, onnxruntime_outputs, report, save_arrays, save_model

X, ONE, TWO = np.float32([1, 2, 3]), np.float32(1), np.float32(2)


def scaled(op, default):
    initializers = {} if default is None else {"t": default}
    return make_model([make_node(op, ["x", "t"], ["y"])], {"x": X, "t": ONE}, ["y"], initializers)


@pytest.mark.parametrize("inputs", [{"x": X}, {"x": X, "t": np.asarray(TWO)}])
def test_a_given_value_overrides_the_default(tmp_path, inputs):
    model = scaled("Div", ONE)
    np.testing.assert_array_equal(evaluate(tmp_path, model, inputs)["y"], onnxruntime_outputs(model, inputs)["y"])


def test_a_fault_that_the_default_hides(tmp_path):
    pair = [save_model(tmp_path / f"{op}.onnx", scaled(op, ONE)) for op in ("Div", "Mul")]
    np.save(tmp_path / "two.npy", TWO)
    report("compare", *pair, "--inputs", save_arrays(tmp_path / "in.npz", {"x": X, "t": TWO}), status=1)
    report("compare", *pair, "--inputs", f"t={tmp_path / 'two.npy'}", status=1)


def test_a_model_without_the_default_gets_the_other_s(tmp_path):
    pair = [save_model(tmp_path / f"{default}.onnx", scaled("Div", default)) for default in (TWO, None)]
    report("compare", *pair, status=0)
    report("compare", *pair, "--inputs", save_arrays(tmp_path / "in.npz", {"x": X, "t": ONE}), status=0)

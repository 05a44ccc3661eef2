"""Trained models against onnxruntime, and against the copies that it optimises."""

import numpy as np
import onnxruntime
import pytest

from inference import measure
from support import lockstep, onnxruntime_outputs, report
from trained import NAMES, trained_model


def optimise(path, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.log_severity_level = 3
    options.optimized_model_filepath = str(target)
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "optimised.data")
    onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return target


@pytest.mark.parametrize("name", NAMES)
def test_outputs_agree_with_onnxruntime(tmp_path, name):
    model, inputs = trained_model(name)
    lockstep("trace", model, "--inputs", inputs, "--save", tmp_path / "got.npz", "--threads", 1, status=0)
    got, worst = np.load(tmp_path / "got.npz"), 0
    for output, expected in onnxruntime_outputs(model, np.load(inputs)).items():
        np.testing.assert_allclose(got[output], expected, rtol=1e-3, atol=1e-3, err_msg=output, strict=True)
        worst = max(worst, np.linalg.norm(got[output] - expected) / np.linalg.norm(expected))
    print(f"\n{name}: relative L2 error {worst:.1e}")
    assert worst < 1e-3


@pytest.mark.parametrize("name", NAMES)
def test_optimised_copy_passes(tmp_path, name):
    model, inputs = trained_model(name)
    result = report("compare", model, optimise(model, tmp_path / "optimised.onnx"), "--inputs", inputs, status=0)
    print(f"\n{name}: {result['verdict']} to its optimised copy, {len(result['rows'])} rows, {result['seconds']:.2f} s")
    assert [culprit["message"] for culprit in result["culprits"] if culprit["nature"] == "logic"] == []


@pytest.mark.parametrize("name", NAMES)
def test_inferred_shapes_are_true(name):
    assert measure(*trained_model(name))["contradictions"] == []


@pytest.mark.parametrize("name", ["kokoro", "piper"])
def test_voices_agree_node_by_node_without_inputs(name):
    """Their outputs cannot be compared: Piper draws noise, and Kokoro takes the phase of rounding noise."""
    model, _ = trained_model(name)
    report("compare", model, model, "--samples", 1, status=0)
    result = report("check", model, "--against", "onnxruntime")
    if "built without onnxruntime" in result["summary"]:
        pytest.skip(result["summary"])
    assert result["state"] == "done" and len(result["rows"]) > 1000
    faults = [culprit["message"] for culprit in result["culprits"] if culprit["nature"] == "logic"]
    assert [message for message in faults if "is random" not in message] == []

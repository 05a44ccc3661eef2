"""The node cases that the newest supported onnx generates, through `lockstep check`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from support import lockstep, onnxruntime_outputs

RELEASE = "onnx==1.24.0"

# Patterns of names, with the exit status that each must give.
EXCLUDED = {
    "image_decoder_.*": 2,
    "(adagrad|adam|momentum|nesterov_momentum)(_multiple)?": 2,
    # The expected values are numpy's own random numbers.
    "bernoulli.*|training_dropout(_default)?(_mask)?": 1,
}


def where_in_range(model, x, expected, got):
    """A float that is out of range for the integer is undefined."""
    limits = ml_dtypes.iinfo(expected.dtype)
    return np.where((x >= limits.min) & (x <= limits.max), expected.astype(np.int8), got)


def by_reference(model, x, expected, got):
    """The cases expect the fused operator's accuracy of separate float16 nodes."""
    return ReferenceEvaluator(model).run(None, {"x": x})[0]


def by_onnxruntime(model, x, expected, got):
    """The case counts the overhang of ceil_mode as padding, unlike the same case in onnx 1.22."""
    return onnxruntime_outputs(model, {"x": x})["y"]


# Cases whose expected values do not follow from the standard, with what does.
DISPUTED = {
    "cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?": where_in_range,
    "logsoftmax_small_log_probability_float16_.*_expanded(_ver18)?": by_reference,
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": by_onnxruntime,
}


def matching(table, name):
    return next((value for pattern, value in table.items() if re.fullmatch(pattern, name)), None)


def assert_agrees(sample, oracle):
    path, saved = sample.parent / "model.onnx", sample.parent / "got.npz"
    lockstep("trace", path, "--inputs", sample, "--save", saved, status=0)
    (got,) = np.load(saved).values()
    x, expected = (numpy_helper.to_array(onnx.load_tensor(sample / f"{role}_0.pb")) for role in ("input", "output"))
    np.testing.assert_allclose(got, oracle(onnx.load(path), x, expected, got), rtol=1e-3, atol=1e-7, err_msg=str(path))


def tolerances(name):
    """The standard's runner allows bfloat16 two steps. So much is needed in one float16 case too."""
    rtol = 2**-6 if "_bf16" in name else 2**-9 if name == "attention_4d_causal_fp16_expanded" else 1e-3
    return "--rtol", rtol, "--atol", 3e-7 if name.startswith("dft_inverse") else 1e-7


def test_newest_cases(tmp_path):
    package, cases = tmp_path / "package", tmp_path / "cases"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", package, RELEASE], check=True
    )
    writer = Path(__file__).with_name("write_onnx_cases.py")
    subprocess.run([sys.executable, writer, cases], env=os.environ | {"PYTHONPATH": str(package)}, check=True)
    samples, wrong = sorted(cases.glob("*/test_data_set_*")), []
    for sample in samples:
        name = sample.parent.name.removeprefix("test_")
        oracle = matching(DISPUTED, name)
        if oracle:
            assert_agrees(sample, oracle)
        expected = 1 if oracle else matching(EXCLUDED, name) or 0
        inputs = ["--inputs", sample] if any(sample.glob("input_*")) else []
        done = lockstep("check", sample.parent / "model.onnx", *inputs, "--expected", sample, *tolerances(name))
        if done.returncode != expected:
            wrong.append((name, done.returncode))
    assert len(samples) > 2200
    assert wrong == []

"""Culprits in a trained model, and in further architectures with further kinds of fault."""

import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.transformers import float16

import plant
import score
from support import BINARY, ROOT, report
from trained import CACHE, exporting_python, trained_model

PAIRS = ROOT / "tests" / "corpus"


def assert_target_met(folder):
    total = score.score(folder, lambda case: score.lockstep_answer(BINARY, case), verbose=True)
    print(score.summary(total))
    assert score.meets_target(total)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_three_faults_in_minilm(tmp_path, seed):
    path, inputs = trained_model("minilm")
    (tmp_path / "base.onnx").symlink_to(path)
    (tmp_path / "inputs.npz").symlink_to(inputs)
    model, feeds, rng = onnx.load(path), dict(np.load(inputs)), random.Random(seed)
    faults, taken = [], set()
    for _ in range(3):
        model, fault = plant.plant(model, feeds, plant.VISIBLE_FP32, rng, plant.MUTATIONS, taken)
        faults.append(fault)
        taken |= plant.neighbourhood(model.graph, fault["result"])
    plant.write_case(tmp_path / "cases" / "minilm", tmp_path, model, faults, feeds, rng, scramble=True)
    assert_target_met(tmp_path / "cases")


def to_float16(source, target):
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


@pytest.mark.parametrize("convert", [to_float16, quantization.quantize_dynamic])
def test_minilm_in_fewer_bits_has_no_logic_culprit(tmp_path, convert):
    path, inputs = trained_model("minilm")
    convert(path, tmp_path / "converted.onnx")
    run = report("compare", path, tmp_path / "converted.onnx", "--inputs", inputs)
    assert {culprit["nature"] for culprit in run["culprits"]} == {"precision"}


@pytest.mark.parametrize("script", ["plant.py", "plant_more.py"])
def test_further_architectures(tmp_path, script):
    models = CACHE / "models" / "architectures"
    if not (models / "translator" / "int8.onnx").exists():
        subprocess.run([exporting_python(), PAIRS / "export_more.py", models], check=True)
    subprocess.run([sys.executable, PAIRS / script, tmp_path, "--models", models, "--seed", "11"], check=True)
    assert_target_met(tmp_path)

"""Checks of trained models against the dumps that PyTorch's hooks make, and runs with no inputs at all."""

import subprocess

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from support import report, save_model
from trained import CACHE, HERE, NAMES, exporting_python, trained_model


def dumped(name):
    folder = CACHE / "models" / "dumps" / name
    script, docs = HERE / "hook_dump.py", HERE.parents[1] / "docs" / "references.md"
    made = folder / "inputs.npz"
    if not made.exists() or made.stat().st_mtime < max(script.stat().st_mtime, docs.stat().st_mtime):
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run([exporting_python(), script, name], cwd=folder, check=True)
    return folder


def check(folder, model, status):
    files = "--inputs", folder / "inputs.npz", "--references", folder / "references.npz"
    return report("check", model, *files, "--best-only", status=status)


def module_of(reference):
    return reference["ref_name"].split(":")[0]


def damage_weight(model, node_name, damage):
    (node,) = (node for node in model.graph.node if node.name.endswith(node_name))
    (weight,) = (each for each in model.graph.initializer if each.name == node.input[1])
    weight.CopyFrom(numpy_helper.from_array(np.ascontiguousarray(damage(numpy_helper.to_array(weight))), weight.name))


def test_a_transformer_is_matched_in_full():
    folder = dumped("minilm")
    references = check(folder, folder / "model.onnx", 0)["references"]
    assert len(references) > 90 and {each["status"] for each in references} == {"agrees"}
    assert not {each["ref_name"] for each in references} & {each["run_name"] for each in references}


def test_only_the_convolutions_folded_into_batch_norms_match_nothing():
    folder = dumped("resnet18")
    references = check(folder, folder / "model.onnx", 0)["references"]
    folded = [each for each in references if module_of(each).endswith(("conv1", "conv2", "downsample.0"))]
    assert [each for each in references if each["status"] != "agrees"] == folded


DAMAGES = {"slight": lambda w: w * np.float32(1.02), "gross": lambda w: w[::-1]}

# The node, the module whose output last agrees (or one that gives the same tensor), and the first to differ.
LAYER = "bert.encoder.layer"
FAULTS = [
    ("minilm", "layer.0/attention/self/query/MatMul", "bert.embeddings", f"{LAYER}.0.attention.self.query"),
    ("minilm", "layer.2/attention/self/value/MatMul", f"{LAYER}.1", f"{LAYER}.2.attention.self.value"),
    ("minilm", "layer.3/intermediate/dense/MatMul", f"{LAYER}.3.attention.output", f"{LAYER}.3.intermediate.dense"),
    ("minilm", "layer.5/output/dense/MatMul", f"{LAYER}.5.intermediate", f"{LAYER}.5.output.dense"),
    ("resnet18", "layer1.1/conv1/Conv", "layer1.0", "layer1.1.bn1"),
    ("resnet18", "layer3.0/conv2/Conv", "layer3.0.act1", "layer3.0.bn2"),
    ("resnet18", "fc/Gemm", "global_pool", "fc"),
]


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(("name", "node", "after", "before"), FAULTS)
def test_a_planted_fault_is_bracketed(tmp_path, name, node, after, before, damage):
    folder = dumped(name)
    model = onnx.load(folder / "model.onnx")
    damage_weight(model, node, DAMAGES[damage])
    (bracket,) = check(folder, save_model(tmp_path / "faulty.onnx", model), 1)["brackets"]
    dump = np.load(folder / "references.npz")
    by_module = {key.split(":")[0]: key for key in dump}
    np.testing.assert_array_equal(dump[bracket["last_agreeing"]["ref_name"]], dump[by_module[after]])
    assert module_of(bracket["first_disagreeing"]) == before
    assert any(each["name"].endswith(node) for each in bracket["nodes"])


@pytest.mark.parametrize("name", NAMES)
def test_trained_models_run_without_inputs(name):
    assert report("trace", trained_model(name)[0], status=0)["warnings"] == []


def test_a_dynamic_kv_cache_runs_without_inputs():
    model = CACHE / "models" / "gpt2-dynamic.onnx"
    if not model.exists():
        subprocess.run([exporting_python(), HERE / "export_decoder.py", model], check=True)
    result = report("compare", model, model, "--samples", 3, status=0)
    assert result["warnings"] == []
    for sample in result["inputs"]["samples"]:
        ids, mask, _, past = (each["shape"] for each in sample["values"][:4])
        assert len({1, ids[0], ids[1], past[2]}) == 4 and mask == [ids[0], past[2] + ids[1]]

"""onnxruntime as an einsum runtime, and as the subject of a check."""

import os
import zipfile

import numpy as np
import pytest
from onnx import helper

from support import MODELS, evaluate, lockstep, make_model, refusal, report, save_arrays, save_model

node = helper.make_node
AGAINST = ("--against", "onnxruntime")


@pytest.fixture(scope="module")
def absence():
    """The message of a build without onnxruntime, or an empty one."""
    return lockstep("einsum", "--shape", 2, "--runtime", "onnxruntime", "--repeat", 1).stderr


@pytest.fixture
def built_in(absence):
    if "built without onnxruntime" in absence:
        pytest.skip("this build has -Donnxruntime=disabled")


def check(folder, model, inputs, *options, status):
    files = [save_model(folder / "model.onnx", model), "--inputs", save_arrays(folder / "inputs.npz", inputs)]
    return report("check", *files, *AGAINST, *options, status=status)


def blamed(result, side="baseline"):
    return [item["name"] for item in result["culprits"][0][side]["nodes"]]


def inverted(*operators):
    """A chain of onnxruntime's operators that we lack."""
    names = ["x", *(f"y{k}" for k in range(len(operators)))]
    nodes = [node(op, [names[k]], [names[k + 1]], op, domain="com.microsoft") for k, op in enumerate(operators)]
    return make_model(nodes, {"x": (np.float32, [3, 3])}, names[-1:], domains={"com.microsoft": 1})


def test_an_operator_that_we_lack_runs_in_onnxruntime(built_in, tmp_path):
    x = np.float32([[2, 1, 0], [0, 3, 1], [1, 0, 4]])
    np.testing.assert_allclose(evaluate(tmp_path, inverted("Inverse"), {"x": x})["y0"], np.linalg.inv(x), 1e-5)
    inverse, other = (save_model(tmp_path / f"{op}.onnx", inverted(op)) for op in ("Inverse", "Trilu"))
    warnings = report("compare", inverse, inverse, status=0)["warnings"]
    assert any("opaque" in warning and "com.microsoft.Inverse" in warning for warning in warnings)
    assert blamed(report("compare", inverse, other, status=1)) == ["Inverse"]


def test_operators_that_neither_has_are_named_at_once(built_in, tmp_path):
    path = save_model(tmp_path / "model.onnx", inverted("First", "Inverse", "Second"))
    assert refusal("trace", path).endswith("com.microsoft.First, com.microsoft.Second")


def test_a_missing_library_is_named(absence, tmp_path):
    environment = os.environ | {"LOCKSTEP_ONNXRUNTIME": str(tmp_path / "missing.so")}
    message = refusal("check", MODELS / "bert/base.onnx", *AGAINST, env=environment)
    assert ("-Donnxruntime=enabled" if absence else "missing.so") in message


def test_einsum_runtime(built_in):
    result = report("einsum", "ab,bc", "--perm", "--shape", 8, "--runtime", "onnxruntime", "--repeat", 2, status=0)
    assert [(t["rt"], t["dec"]) for t in result["timings"]] == [("onnxruntime", "einsum"), ("onnxruntime", "dec")] * 6
    assert result["onnxruntime"]["version"].startswith("1.")


@pytest.mark.parametrize(("family", "level"), [("bert", "all"), ("resnet", "all"), ("tagger", "none")])
def test_exported_models_agree(built_in, family, level):
    folder = MODELS / family
    options = ["--inputs", folder / "inputs.npz", "--ort-level", level]
    result = report("check", folder / "base.onnx", *AGAINST, *options, status=0)
    assert result["outputs"] and not result["culprits"] and result["onnxruntime"]["level"] == level


def test_a_model_in_an_archive(built_in, tmp_path):
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.write(MODELS / "resnet/base.onnx", "model.onnx")
    assert report("check", tmp_path / "model.zip", *AGAINST, "--samples", 2, status=0)["outputs"]


def test_strings_sequences_and_maps_are_exchanged(built_in, tmp_path):
    nodes = [
        node("Identity", ["words"], ["same"]),
        node("SplitToSequence", ["x"], ["parts"]),
        node("ZipMap", ["x"], ["maps"], domain="ai.onnx.ml", classlabels_strings=["b", "a"]),
    ]
    inputs = {"words": np.array(["é", "", "three"]), "x": np.array([[1, 2], [3, 4]], np.float32)}
    declared = inputs | {"words": (object, [3])}
    model = make_model(nodes, declared, ["same", "parts", "maps"], domains={"ai.onnx.ml": 1})
    result = check(tmp_path, model, inputs, status=0)
    assert result["verdict"] == "identical" and [output["metrics"]["n"] for output in result["outputs"]] == [3, 4, 4]


def test_a_hidden_float16_overflow_is_found(built_in, tmp_path):
    inputs = {"x": np.array([1, 20, 300], np.float16)}
    nodes = [
        node("Abs", ["x"], ["size"], name="size"),
        node("Pow", ["size", "two"], ["square"], name="square"),
        node("Sqrt", ["square"], ["y"], name="root"),
    ]
    result = check(tmp_path, make_model(nodes, inputs, ["y"], {"two": np.float16(2)}), inputs, status=1)
    assert result["outputs"][0]["status"] == "RESULT_DIFFERS" and "expected inf" in result["outputs"][0]["message"]
    assert result["onnxruntime"]["lowest_failing_level"] == "none"
    assert blamed(result) == ["square"] and result["culprits"][0]["cause"] == "overflow"


def test_a_faulty_optimisation_is_found(built_in, tmp_path):
    # onnxruntime turns (1 / x) * z into z / x, which is not the same for integers.
    inputs = {"x": np.array([2, 3, 4]), "z": np.array([10, 20, 30])}
    nodes = [
        node("Div", ["one", "x"], ["inverse"], name="invert"),
        node("Mul", ["inverse", "z"], ["product"], name="multiply"),
        node("Add", ["product", "x"], ["y"], name="add"),
    ]
    model = make_model(nodes, inputs, ["y"], {"one": np.int64(1)})
    check(tmp_path, model, inputs, "--ort-level", "none", status=0)
    result = check(tmp_path, model, inputs, status=1)
    assert result["onnxruntime"]["lowest_failing_level"] == "basic"
    assert blamed(result, "candidate") == ["invert"] and result["culprits"][0]["nature"] == "logic"


def test_a_kernel_that_differs_is_found(built_in, tmp_path):
    inputs = {"x": np.ones(50, np.float32)}
    nodes = [
        node("Neg", ["x"], ["minus"], name="before"),
        node("RandomUniformLike", ["minus"], ["noise"], name="noise"),
        node("Exp", ["noise"], ["y"], name="after"),
    ]
    result = check(tmp_path, make_model(nodes, inputs, ["y"]), inputs, status=1)
    assert len(result["culprits"]) == 1 and blamed(result) == ["noise"]
    assert [row["mark"] for row in result["rows"]] == ["=", "~", "=", "~"]


def test_a_model_that_onnxruntime_refuses(built_in, tmp_path):
    model = make_model([node("Neg", ["x"], ["y"])], {"x": (np.float32, [1])}, ["y"])
    model.ir_version = 99
    assert "IR version" in refusal("check", save_model(tmp_path / "model.onnx", model), *AGAINST)


def test_our_side_of_a_row_is_recomputed(built_in, tmp_path):
    inputs = {"x": np.float32([-1, 2])}
    model, saved = make_model([node("Relu", ["x"], ["y"])], inputs, ["y"]), tmp_path / "y.npy"
    check(tmp_path, model, inputs, "--result", "y", "--side", "baseline", "--save", saved, status=0)
    assert np.load(saved).tolist() == [0, 2]


def test_a_node_in_a_function_is_blamed_through_its_call(built_in, tmp_path):
    inputs = {"x": np.ones(50, np.float32)}
    body = [node("RandomUniformLike", ["a"], ["b"])]
    function = helper.make_function("local", "Noise", ["a"], ["b"], body, [helper.make_opsetid("", 18)])
    nodes = [node("Noise", ["x"], ["noise"], name="call", domain="local"), node("Exp", ["noise"], ["y"])]
    model = make_model(nodes, inputs, ["y"], domains={"local": 1}, functions=[function])
    assert blamed(check(tmp_path, model, inputs, status=1)) == ["call"]

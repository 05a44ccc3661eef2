"""`--mode nodes`: structure without execution, and the shapes that it infers."""

import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from inference import measure
from support import MODELS, make_model, refusal, report, save_arrays, save_model
from test_control_flow import CASES, if_model, loop_model, nested_model
from test_model_files import external_model

node = helper.make_node
W = np.arange(16, dtype=np.float32).reshape(4, 4)


def compare(folder, baseline, candidate, *options, status=None):
    paths = [save_model(folder / name, model) for name, model in (("a.onnx", baseline), ("b.onnx", candidate))]
    return report("compare", *paths, "--mode", "nodes", *options, status=status)


def small_model(weight=W, operands=("q", "k"), last="Softmax", shape=("batch", 4), opset=18, extra=False, **attributes):
    nodes = [
        node("MatMul", ["x", "wq"], ["q"]),
        node("MatMul", ["x", "wk"], ["k"]),
        node("Sub", operands, ["d"], "gap"),
        *([node("Relu", ["d"], ["r"], "extra")] if extra else []),
        node(last, ["r" if extra else "d"], ["y"], "end", **attributes),
    ]
    return make_model(nodes, {"x": (np.float32, shape)}, ["y"], {"wq": weight, "wk": W.T}, opset)


def test_rows(tmp_path):
    rows = compare(tmp_path, small_model(), small_model(), status=0)["rows"]
    assert {row["mark"] for row in rows} == {"="}
    sides = [row["candidate"] for row in rows]
    assert [side["kind"] for side in sides] == ["INITIALIZER"] * 2 + ["INPUT"] + ["NODE", "RESULT"] * 4 + ["OUTPUT"]
    assert (sides[0]["op_type"], sides[0]["summary"]) == ("INIT", "GWMC")  # sums 6, 22, 38 and 54
    assert {side["summary"] for side in sides[2:]} == {"????"}
    assert (sides[-1]["dtype"], sides[-1]["shape"]) == ("float32", ["batch", 4])


@pytest.mark.parametrize("align", ["graph", "sequence"])
@pytest.mark.parametrize(
    ("change", "cause", "words"),
    [
        ({"axis": 0}, "attribute", "Softmax 'end' has axis 0, the baseline -1"),
        ({"weight": W + np.float32(W == 5) / 4}, "weight", "'wq' differs from the baseline's in 1 of 16 elements"),
        ({"weight": W.astype(np.float16)}, "weight", "float16[4,4], the baseline float32[4,4]"),
        ({"operands": ("k", "q")}, "wiring", "Sub 'gap' takes as input 0 'k' from MatMul, the baseline 'q'"),
        ({"last": "LogSoftmax"}, "operator", "LogSoftmax 'end' stands where the baseline has Softmax"),
        ({"extra": True}, "operator", "Relu 'extra' is only in the candidate"),
        ({"shape": (1, 4)}, "wiring", "float32[1,4], the baseline's as float32[batch,4]"),
        ({"opset": 12}, "opset", "opset 12"),
    ],
)
def test_one_change_is_one_difference(tmp_path, align, change, cause, words):
    result = compare(tmp_path, small_model(), small_model(**change), "--align", align, status=1)
    (culprit,) = result["culprits"]
    assert (result["verdict"], culprit["cause"]) == ("different", cause)
    assert words in culprit["message"]
    assert words in result["summary"]
    assert any(row.get("note") for row in result["rows"])


@pytest.mark.parametrize("change", [{"axis": -1}, {"shape": ("N", 4)}, {"opset": 17}])
def test_another_spelling_passes(tmp_path, change):
    assert compare(tmp_path, small_model(), small_model(**change), status=0)["verdict"] == "identical"


def subgraphs(item):
    return [attribute.g for attribute in item.attribute if attribute.type == onnx.AttributeProto.GRAPH]


def scramble(graph, rng):
    """Renames everything, and shuffles the nodes, attributes and initializers."""
    for item in [*graph.input, *graph.output, *graph.value_info, *graph.initializer]:
        item.name = item.name[::-1] + "_"
    for item in graph.node:
        item.name = f"n{rng.random()}"
        for names in (item.input, item.output):
            names[:] = [name and name[::-1] + "_" for name in names]
        item.attribute.sort(key=lambda _: rng.random())
        for subgraph in subgraphs(item):
            scramble(subgraph, rng)
    graph.node.sort(key=lambda _: rng.random())
    graph.initializer.sort(key=lambda _: rng.random())


def scrambled(model, seed=0):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    scramble(copy.graph, random.Random(seed))
    return copy


REAL = sorted(MODELS.glob("*/base.onnx"))


@pytest.mark.parametrize("path", REAL, ids=lambda path: path.parent.name)
def test_names_and_order_do_not_count(tmp_path, path):
    model = onnx.load(path)
    assert {row["mark"] for row in compare(tmp_path, model, scrambled(model), status=0)["rows"]} == {"="}


@pytest.mark.parametrize("path", REAL, ids=lambda path: path.parent.name)
def test_several_faults_are_found_under_other_names(tmp_path, path):
    model, faulty = onnx.load(path), onnx.load(path)
    rng = random.Random(1)
    weights = [item for item in faulty.graph.initializer if item.data_type == onnx.TensorProto.FLOAT]
    for item in rng.sample(weights, 2):
        item.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(item) + 1, item.name))
    rng.choice([item for item in faulty.graph.node if item.op_type == "Add"]).op_type = "Sub"
    culprits = compare(tmp_path, model, scrambled(faulty), status=1)["culprits"]
    assert sorted(culprit["cause"] for culprit in culprits) == ["operator", "weight", "weight"]


@pytest.mark.parametrize(
    ("baseline", "candidate", "words"),
    [
        (loop_model(), loop_model(0.75), "differs in its body: Constant"),
        (if_model(), if_model(operands=("w", "x")), "differs in its else_branch: Sub"),
        (nested_model(), nested_model("Atan"), "stands where the baseline has Cos"),
    ],
)
def test_subgraphs_are_compared(tmp_path, baseline, candidate, words):
    for seed in range(3):
        compare(tmp_path, baseline, scrambled(baseline, seed), status=0)
    (culprit,) = compare(tmp_path, baseline, scrambled(candidate), status=1)["culprits"]
    assert words in culprit["message"]


def test_swapped_outputs_differ(tmp_path):
    def model(first, second):
        return make_model([node("Sin", ["x"], [first]), node("Cos", ["x"], [second])], {"x": W}, ["a", "b"])

    compare(tmp_path, model("a", "b"), model("b", "a"), status=1)


def test_unknown_operator(tmp_path):
    def model(level):
        nodes = [node("Frob", ["x"], ["z"], domain="my", level=level), node("Transpose", ["z"], ["y"])]
        made = make_model(nodes, {"x": W}, ["y"], domains={"my": 1})
        made.graph.value_info.append(helper.make_tensor_value_info("z", onnx.TensorProto.INT8, ["n", 7]))
        return made

    output = compare(tmp_path, model(1), model(1), status=0)["rows"][-1]["candidate"]
    assert (output["dtype"], output["shape"]) == ("int8", [7, "n"])
    assert "level 2, the baseline 1" in compare(tmp_path, model(1), model(2), status=1)["summary"]


def test_missing_weights_never_pass(tmp_path):
    model = external_model("gone.bin")
    path = save_model(tmp_path / "model.onnx", model)
    assert "'gone.bin' is missing" in refusal("compare", path, path, "--mode", "nodes")
    changed = external_model("gone.bin")
    changed.graph.node[0].op_type = "Neg"
    assert any("gone.bin" in warning for warning in compare(tmp_path, model, changed, status=1)["warnings"])


@pytest.mark.parametrize("path", sorted(MODELS.glob("*/*.onnx")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_inferred_shapes_are_true_and_as_full_as_onnxs(path):
    counts = measure(path, path.parent / "inputs.npz")
    assert counts["contradictions"] == []
    for what in ("dtypes", "ranks", "sizes", "shapes"):
        assert counts["ours"][what] >= counts["onnx"][what], what


@pytest.mark.parametrize("case", CASES)
def test_inference_through_control_flow(tmp_path, case):
    model, inputs = CASES[case]
    counts = measure(save_model(tmp_path / "model.onnx", model), save_arrays(tmp_path / "inputs.npz", inputs))
    assert counts["contradictions"] == []
    assert counts["ours"]["dtypes"] == counts["results"]
    assert counts["ours"]["ranks"] >= counts["onnx"]["ranks"]

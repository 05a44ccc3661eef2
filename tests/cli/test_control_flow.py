"""Functions, If, Loop, Scan and SequenceMap: their results, and the rows and culprits inside them."""

import numpy as np
import pytest
from onnx import AttributeProto, helper, numpy_helper, parser

from support import (
    declare,
    evaluate,
    lockstep,
    make_model,
    onnxruntime_outputs,
    refusal,
    report,
    save_arrays,
    save_model,
)

node = helper.make_node
RNG = np.random.default_rng(4)
X = RNG.normal(size=(2, 3)).astype(np.float32)
FLOATS, COUNT, FLAG = (np.float32, None), (np.int64, []), (np.bool_, [])


def graph(nodes, inputs, outputs, initializers=None):
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in (initializers or {}).items()]
    inputs, outputs = ([declare(*item) for item in side.items()] for side in (inputs, outputs))
    return helper.make_graph(nodes, "body", inputs, outputs, tensors)


def constant(name, value):
    return node("Constant", [], [name], value=numpy_helper.from_array(np.asarray(value)))


def if_node(output, condition, then_nodes, else_nodes, name="choice"):
    branches = [graph(nodes, {}, {nodes[-1].output[0]: FLOATS}) for nodes in (then_nodes, else_nodes)]
    return node("If", [condition], [output], name, then_branch=branches[0], else_branch=branches[1])


def if_model(slope=0.1, operands=("x", "w"), weight=X):
    then_nodes = [node("Tanh", ["x"], ["t"]), node("Mul", ["t", "x"], ["a"])]
    else_nodes = [node("Sub", operands, ["d"]), node("LeakyRelu", ["d"], ["b"], "leak", alpha=slope)]
    nodes = [if_node("z", "flag", then_nodes, else_nodes), node("Neg", ["z"], ["y"])]
    return make_model(nodes, {"x": X, "flag": FLAG}, ["y"], {"w": weight})


def loop_model(gain=0.5, stop=10**6, inputs=("n", "go"), as_initializer=False):
    """h = tanh(gain * h + x + i / 100), with each h stacked, until i reaches `stop`."""
    nodes = [] if as_initializer else [constant("gain", np.float32(gain))]
    nodes += [
        node("Mul", ["h", "gain"], ["scaled"], "scale"),
        node("Cast", ["i"], ["time"], to=1),
        node("Div", ["time", "hundred"], ["drift"]),
        node("Sum", ["scaled", "x", "drift"], ["sum"]),
        node("Tanh", ["sum"], ["next"]),
        node("Less", ["i", "stop"], ["more"]),
        node("Neg", ["next"], ["part"]),
    ]
    weights = {"hundred": np.float32(100), "stop": np.int64(stop)}
    weights |= {"gain": np.float32(gain)} if as_initializer else {}
    body = graph(nodes, {"i": COUNT, "c": FLAG, "h": X}, {"more": FLAG, "next": X, "part": X}, weights)
    nodes = [node("Loop", [*inputs, "x"], ["last", "all"], "loop", body=body), node("Abs", ["all"], ["size"])]
    return make_model(nodes, {"x": X, "n": COUNT, "go": FLAG}, ["last", "all", "size"])


def loop_inputs(count, go=True):
    return {"x": X, "n": np.array(count), "go": np.array(go)}


def nested_model(late_op="Cos", switch=2):
    """An If in a Loop, whose result decides another If."""
    choice = if_node("next", "early", [node("Sin", ["h"], ["a"])], [node(late_op, ["h"], ["b"], "late")])
    nodes = [node("Less", ["i", "switch"], ["early"]), choice, node("Identity", ["c"], ["more"])]
    body = graph(nodes, {"i": COUNT, "c": FLAG, "h": X}, {"more": FLAG, "next": X})
    nodes = [
        node("Loop", ["n", "go", "x"], ["last"], "loop", body=body),
        node("ReduceSum", ["last"], ["total"], keepdims=0),
        node("Greater", ["total", "low"], ["high"]),
        if_node("y", "high", [node("Exp", ["last"], ["e"])], [node("Neg", ["last"], ["f"])], "after"),
    ]
    weights = {"switch": np.int64(switch), "low": np.float32(-99)}
    return make_model(nodes, {"x": X, "n": COUNT, "go": FLAG}, ["y"], weights)


def scan_model(inputs, opset=18, **attributes):
    nodes = [node("Mul", ["a", "b"], ["ab"]), node("Sub", ["ab", "h"], ["next"]), node("Tanh", ["next"], ["part"])]
    row = (np.float32, [3])
    body = graph(nodes, dict.fromkeys("hab", row), {"next": row, "part": row})
    names = list(inputs) if opset > 8 or "lengths" in inputs else ["", *inputs]
    scan = node("Scan", names, ["last", "all"], "scan", body=body, num_scan_inputs=2, **attributes)
    return make_model([scan], inputs, ["last", "all"], opset=opset)


def noise(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def scan_case(length, **attributes):
    axes = attributes.get("scan_input_axes", [0, 0])
    shapes = [(3, length) if axis else (length, 3) for axis in axes]
    inputs = {"start": noise(3), "xs": noise(*shapes[0]), "ys": noise(*shapes[1])}
    return scan_model(inputs, **attributes), inputs


def batched_scan_case(lengths=None, **attributes):
    inputs = {"lengths": np.int64(lengths)} if lengths else {}
    inputs |= {"start": noise(2, 3), "xs": noise(2, 4, 3), "ys": noise(2, 4, 3)}
    return scan_model(inputs, opset=8, **attributes), inputs


def sequence_map_case():
    body = graph([node("Mul", ["item", "x"], ["out"])], {"item": FLOATS}, {"out": FLOATS})
    nodes = [
        node("SplitToSequence", ["x"], ["rows"]),
        node("SequenceMap", ["rows"], ["mapped"], body=body),
        node("ConcatFromSequence", ["mapped"], ["y"], axis=0),
    ]
    return make_model(nodes, {"x": X}, ["y"]), {"x": X}


BACKWARDS = {
    "scan_input_axes": [-1, 0],
    "scan_input_directions": [0, 1],
    "scan_output_axes": [1],
    "scan_output_directions": [1],
}
CASES = {
    "then": (if_model(), {"x": X * 2, "flag": np.array(True)}),
    "else": (if_model(), {"x": X * 2, "flag": np.array(False)}),
    "for": (loop_model(inputs=("n", "")), loop_inputs(5)),
    "while": (loop_model(stop=3, inputs=("", "go")), loop_inputs(0)),
    "break": (loop_model(stop=2), loop_inputs(9)),
    "no iteration": (loop_model(), loop_inputs(0)),
    "false at once": (loop_model(), loop_inputs(4, go=False)),
    "long loop": (loop_model(), loop_inputs(300)),
    "long while": (loop_model(stop=200, inputs=("", "go")), loop_inputs(0)),
    "nested": (nested_model(), loop_inputs(4)),
    "nested and long": (nested_model(switch=150), loop_inputs(200)),
    "scan": scan_case(4),
    "scan backwards": scan_case(5, **BACKWARDS),
    "long scan backwards": scan_case(200, **BACKWARDS),
    "batched scan": batched_scan_case(directions=[0, 1]),
    "batched scan with lengths": batched_scan_case(lengths=[4, 2]),
    "sequence map": sequence_map_case(),
}


@pytest.mark.parametrize("options", [(), ("--nested",)], ids=["whole", "unrolled"])
@pytest.mark.parametrize("case", CASES)
def test_results_agree_with_onnxruntime(tmp_path, case, options):
    model, inputs = CASES[case]
    got = evaluate(tmp_path, model, inputs, *options)
    for name, expected in onnxruntime_outputs(model, inputs).items():
        np.testing.assert_allclose(got[name], expected, rtol=1e-4, atol=1e-5, err_msg=name, strict=True)


def compare(folder, baseline, candidate, *samples, status=None):
    paths = [save_model(folder / name, model) for name, model in (("a.onnx", baseline), ("b.onnx", candidate))]
    for index, sample in enumerate(samples):
        paths += ["--inputs", save_arrays(folder / f"{index}.npz", sample)]
    return report("compare", *paths, status=status)


def culprit_nodes(result):
    return [item for culprit in result["culprits"] for item in culprit["candidate"]["nodes"]]


def test_rows_carry_the_path_and_iteration(tmp_path):
    result = compare(tmp_path, nested_model(), nested_model(), loop_inputs(3), status=0)
    places = [(row["candidate"].get("path"), row["candidate"]["name"]) for row in result["rows"]]
    assert ("loop/body[1]/choice/then_branch", "a") in places
    assert ("loop/body[2]/choice/else_branch", "b") in places
    assert ("after/then_branch", "e") in places


@pytest.mark.parametrize("count", [4, 1000])
@pytest.mark.parametrize("as_initializer", [False, True])
def test_changed_constant_in_a_loop_is_the_one_culprit(tmp_path, count, as_initializer):
    models = [loop_model(gain, as_initializer=as_initializer) for gain in (0.5, 0.75)]
    result = compare(tmp_path, *models, loop_inputs(count), status=1)
    (culprit,) = result["culprits"]
    assert "gain" in culprit["message"]
    assert all(item["path"].startswith("loop/body[0]") for item in culprit_nodes(result))
    assert len(result["rows"]) < 2000


def counter_model(step=1, op_type="Add", slope=0.1, dtype=np.float32):
    """With so short a body, one iteration's result in one model is another's in the other."""
    state = (dtype, X.shape)
    nodes = [constant("k", dtype(step)), node(op_type, ["h", "k"], ["next"], "count")]
    body = graph(nodes, {"i": COUNT, "c": FLAG, "h": state}, {"c": FLAG, "next": state})
    nodes = [
        node("LeakyRelu", ["x"], ["leaked"], "before", alpha=slope),
        node("Sin", ["leaked"], ["bent"]),
        node("Cast", ["bent"], ["start"], to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype))),
        node("Loop", ["n", "go", "start"], ["end"], "loop", body=body),
        node("Cast", ["end"], ["y"], to=1),
    ]
    return make_model(nodes, loop_inputs(0), ["y"])


@pytest.mark.parametrize("count", [3, 200])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"step": 2}, [("weight", "count")]),
        ({"op_type": "Sub"}, [("operator", "count")]),
        ({"slope": 0.5}, [("attribute", "before")]),
        ({"slope": 0.5, "step": 2}, [("attribute", "before"), ("weight", "count")]),
        ({"dtype": np.float16}, []),
    ],
)
def test_faults_in_and_before_a_short_body(tmp_path, count, change, expected):
    result = compare(tmp_path, counter_model(), counter_model(**change), loop_inputs(count))
    logic = [culprit for culprit in result["culprits"] if culprit["nature"] == "logic"]
    assert [(culprit["cause"], culprit["candidate"]["nodes"][-1]["name"]) for culprit in logic] == expected


@pytest.mark.parametrize(
    ("baseline", "candidate", "inputs", "words"),
    [
        (nested_model(), nested_model("Atan"), loop_inputs(5), "Atan 'late' in loop/body[2]/choice/else_branch"),
        (nested_model(switch=150), nested_model("Atan", 150), loop_inputs(155), "Atan 'late' stands where"),
        (nested_model(), nested_model(switch=3), loop_inputs(5), "'switch' is 3, the baseline's is 2"),
        (loop_model(stop=3), loop_model(stop=4), loop_inputs(9), "'stop' is int64 4, the baseline int64 3"),
        (CASES["scan"][0], scan_case(4, scan_input_directions=[0, 1])[0], CASES["scan"][1], "scan_input_directions"),
    ],
    ids=["later branch", "beyond the unrolled", "other branch", "other count", "other direction"],
)
def test_fault_in_control_flow_is_one_culprit(tmp_path, baseline, candidate, inputs, words):
    (culprit,) = compare(tmp_path, baseline, candidate, inputs, status=1)["culprits"]
    assert words in culprit["message"]

    folder = tmp_path / "reproducer"
    lockstep(
        "compare", tmp_path / "a.onnx", tmp_path / "b.onnx", "--inputs", tmp_path / "0.npz", "--reproducer", folder
    )
    found = min(folder.rglob("inputs.npz"))
    expected, got = (
        onnxruntime_outputs(found.parent / f"{side}.onnx", np.load(found))["output"]
        for side in ("baseline", "candidate")
    )
    assert expected.shape != got.shape or not np.allclose(expected, got)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({}, None),
        ({"slope": 0.2}, "LeakyRelu 'leak' has alpha 0.2, the baseline 0.1"),
        ({"operands": ("w", "x")}, "Sub 'd' takes as input 0"),
        ({"weight": X + 1}, "'w'"),
    ],
)
def test_branch_that_never_ran_is_reported(tmp_path, change, words):
    result = compare(tmp_path, if_model(), if_model(**change), CASES["then"][1], status=0)
    (entry,) = result["untested"]
    assert (entry["name"], entry["branch"], entry["side"]) == ("choice", "else_branch", "both")
    assert words in entry["difference"] if words else entry["difference"] is None
    assert any(entry["message"] in warning for warning in result["warnings"])


def test_branch_is_tested_by_any_sample_or_iteration(tmp_path):
    assert compare(tmp_path, if_model(), if_model(), CASES["then"][1], CASES["else"][1])["untested"] == []
    model, inputs = CASES["nested and long"]
    assert [entry["name"] for entry in compare(tmp_path, model, model, inputs)["untested"]] == ["after"]


def test_loop_without_an_iteration_is_untested(tmp_path):
    (entry,) = compare(tmp_path, loop_model(), loop_model(0.75), loop_inputs(0))["untested"]
    assert entry["branch"] == "body"
    assert "0.75" in entry["difference"]


def test_branches_that_read_the_same_values_in_other_places_differ(tmp_path):
    def model(*operands):
        choice = if_node("y", "flag", [node("Add", ["x", "w"], ["a"])], [node("Sub", operands, ["b"])])
        choice.attribute.reverse()  # so that both models list x and then w as read from outside
        return make_model([choice], {"x": X, "flag": FLAG}, ["y"], {"w": X + 1})

    def in_a_long_loop(inner):
        late = node("Less", ["i", "late"], ["flag"])
        body = graph([late, *inner.graph.node], {"i": COUNT, "c": FLAG}, {"c": FLAG, "y": X})
        loop = node("Loop", ["n", "go"], ["all"], body=body)
        return make_model([loop], {"x": X, "n": COUNT, "go": FLAG}, ["all"], {"w": X + 1, "late": np.int64(150)})

    compare(tmp_path, model("x", "w"), model("w", "x"), CASES["else"][1], status=1)
    compare(tmp_path, in_a_long_loop(model("x", "w")), in_a_long_loop(model("w", "x")), loop_inputs(160), status=1)


def test_failure_in_an_iteration_names_it_and_keeps_the_rows(tmp_path):
    body = graph([node("Gather", ["x", "i"], ["row"], "pick")], {"i": COUNT, "c": FLAG}, {"c": FLAG, "row": FLOATS})
    model = make_model([node("Loop", ["n", "go"], ["y"], "loop", body=body)], loop_inputs(5), ["y"])
    result = compare(tmp_path, model, model, loop_inputs(5), status=2)
    assert "Gather 'pick' in loop/body[2]" in result["summary"]
    assert any((row["baseline"] or {}).get("path") == "loop/body[1]" for row in result["rows"])


def test_random_numbers_differ_between_iterations(tmp_path):
    body = graph([node("RandomUniform", [], ["r"], shape=[1])], {"i": COUNT, "c": FLAG}, {"c": FLAG, "r": FLOATS})
    model = make_model([node("Loop", ["n", "go"], ["y"], body=body)], loop_inputs(5), ["y"])
    assert len(np.unique(evaluate(tmp_path, model, loop_inputs(5))["y"])) == 5


# Functions


def function(name, inputs, nodes, **options):
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("custom_domain", 1)]
    return helper.make_function("custom_domain", name, inputs, [nodes[-1].output[0]], nodes, opsets, **options)


def call(name, inputs, output, label=None, **attributes):
    return node(name, inputs, [output], label, domain="custom_domain", **attributes)


def with_functions(nodes, inputs, *functions):
    return make_model(nodes, inputs, ["y"], domains={"custom_domain": 1}, functions=functions)


def referring(item, name, caller_name):
    item.attribute.add(name=name, ref_attr_name=caller_name, type=AttributeProto.FLOAT)
    return item


REGRESSION = [node("MatMul", ["X", "A"], ["XA"]), node("Add", ["XA", "B"], ["Y"], "bias")]
SQUARES = dict.fromkeys("XAB", np.float32([[0, 1], [2, 3]]))


def regression_model(body=REGRESSION):
    nodes = [call("LinearRegression", list("XAB"), "Y1", "fit"), node("Abs", ["Y1"], ["y"])]
    return with_functions(nodes, SQUARES, function("LinearRegression", list("XAB"), body))


def test_function_traces_as_one_result(tmp_path):
    path = save_model(tmp_path / "model.onnx", regression_model())
    rows = report("trace", path, "--inputs", save_arrays(tmp_path / "inputs.npz", SQUARES), status=0)["rows"]
    assert [tuple(row["candidate"][key] or "" for key in ("kind", "summary", "op_type")) for row in rows] == [
        *[("INPUT", "ABCD", "")] * 3,
        ("RESULT", "CEIO", "LinearRegression"),
        ("RESULT", "CEIO", "Abs"),
        ("OUTPUT", "CEIO", ""),
    ]


def test_function_aligns_with_its_inlined_body(tmp_path):
    inlined = make_model([*REGRESSION, node("Abs", ["Y"], ["y"])], SQUARES, ["y"])
    result = compare(tmp_path, inlined, regression_model(), status=0)
    (row,) = [row for row in result["rows"] if row["candidate"] and row["candidate"]["name"] == "XA"]
    assert (row["mark"], row["baseline"]["name"], row["candidate"]["path"]) == ("=", "XA", "fit")
    assert report("compare", tmp_path / "a.onnx", tmp_path / "b.onnx", "--mode", "nodes")["passed"]

    faulty = regression_model([REGRESSION[0], node("Sub", ["XA", "B"], ["Y"], "bias")])
    nodes = culprit_nodes(compare(tmp_path, inlined, faulty, status=1))
    assert [(item["op_type"], item["path"]) for item in nodes] == [("Sub", "fit")]


def leaky_model(slope):
    """The attribute passes through two functions and into a branch."""
    leak = referring(node("LeakyRelu", ["v"], ["a"]), "alpha", "slope")
    choice = if_node("out", "yes", [leak], [node("Neg", ["v"], ["b"])])
    inner = function(
        "Inner", ["v"], [constant("yes", True), choice], attribute_protos=[helper.make_attribute("slope", 0.5)]
    )
    outer = function("Outer", ["u"], [referring(call("Inner", ["u"], "w"), "slope", "k")], attributes=["k"])
    nodes = [call("Outer", ["x"], "z", k=slope), call("Inner", ["z"], "y")]
    return with_functions(nodes, {"x": X}, inner, outer)


def test_attributes_reach_nested_functions(tmp_path):
    np.testing.assert_allclose(evaluate(tmp_path, leaky_model(0.25), {"x": X})["y"], np.where(X > 0, X, X / 8))
    assert compare(tmp_path, leaky_model(0.25), leaky_model(0.75), {"x": X})["verdict"] == "different"


def test_recursive_function_is_refused(tmp_path):
    functions = [function(name, ["v"], [call(other, ["v"], "w")]) for name, other in ("AB", "BA")]
    model = with_functions([call("A", ["x"], "y")], {"x": X}, *functions)
    assert "call itself" in refusal("trace", save_model(tmp_path / "model.onnx", model))


def test_sequences_that_grow_from_one_stay_apart(tmp_path):
    """Appending shares the items that are there, which a second append to the same sequence must not disturb."""
    text = """<ir_version: 9, opset_import: ["": 18]> g (float[2] a, float[2] b) => (float[?] p, float[?] q) {
        one = SequenceConstruct (a)  two = SequenceInsert (one, a)
        left = SequenceInsert (two, a)  right = SequenceInsert (two, b)  longer = SequenceInsert (left, b)
        p = ConcatFromSequence <axis = 0> (longer)  q = ConcatFromSequence <axis = 0> (right) }"""
    model, inputs = parser.parse_model(text), {"a": np.float32([1, 2]), "b": np.float32([3, 4])}
    np.testing.assert_equal(evaluate(tmp_path, model, inputs), onnxruntime_outputs(model, inputs))

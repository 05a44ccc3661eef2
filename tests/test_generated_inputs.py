"""Generated inputs must be valid, and must bring out faults that ordinary ones hide."""

import numpy as np
import onnx
import pytest
from onnx import parser

from support import MODELS, lockstep, refusal, report, save_model

CONVERSIONS = sorted(path for path in MODELS.glob("*/*.onnx") if path.stem != "base")


def model(path, inputs, body="", outputs="float y"):
    text = f'<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 3]> g ({inputs}) => ({outputs}) {{ {body} }}'
    built = parser.parse_model(text)
    for output in built.graph.output:
        output.ClearField("type")
    return save_model(path, built)


def generated(path, *options):
    """The model's generated inputs, which it is made to give as outputs too."""
    built = onnx.load(path)
    built.graph.output.extend(onnx.ValueInfoProto(name=each.name) for each in built.graph.input)
    saved = path.with_suffix(".npz")
    lockstep("trace", save_model(path.with_suffix(".shown"), built), "--save", saved, *options, status=0)
    return dict(np.load(saved))


def table(name, *shape):
    return f"{name}_shape = Constant <value_ints = {list(shape)}> ()  {name} = ConstantOfShape ({name}_shape) "


@pytest.fixture
def floats(tmp_path):
    return model(tmp_path / "m.onnx", "float[batch, length, 3] x, int64[batch, width] k", "y = Neg (x)")


@pytest.mark.parametrize("path", CONVERSIONS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_every_conversion_runs_without_inputs(path):
    result = report("compare", path.with_name("base.onnx"), path, "--harm-trials", 0)
    assert result["state"] == "done"
    assert result["passed"] or path.stem in ("fp16", "int8")
    assert [each["message"] for each in result["culprits"] if each["nature"] == "logic"] == []
    assert not any("prove" in warning for warning in result["warnings"])


def test_dimensions_are_distinct_and_floats_varied(floats):
    values = generated(floats)
    x, k = values["x"], values["k"]
    assert x.shape[0] == k.shape[0]
    assert len({1, *x.shape, k.shape[1]}) == 5
    assert (x < 0).any() and (x == 0).any() and (x > 0).any()


def test_options_and_their_record(floats):
    options = "--seed", 5, "--dim", "batch=9", "--range", "x=2:3", "--range", "k=-1:1", "--shape", "k=9x4"
    values = generated(floats, *options)
    assert values["x"].shape[0] == 9 and values["x"].min() >= 2 and values["x"].max() <= 3
    assert values["k"].shape == (9, 4) and set(values["k"].flat) == {-1, 0, 1}

    record = report("trace", floats, *options, status=0)["inputs"]
    assert record["samples"][0]["dims"] == {"batch": 9, "width": 4, "length": values["x"].shape[1]}
    again = [
        part for option in ("dim", "range", "shape") for value in record[option] for part in (f"--{option}", value)
    ]
    np.testing.assert_equal(generated(floats, "--seed", record["seed"], "--fill", record["fill"], *again), values)
    assert not np.array_equal(generated(floats, *again)["x"], values["x"])


def test_fills(floats):
    ramp = generated(floats, "--fill", "ramp")
    np.testing.assert_array_equal(ramp["x"], np.float32(np.arange(48) / 48).reshape(1, 16, 3), strict=True)
    np.testing.assert_array_equal(ramp["k"], np.arange(16).reshape(1, 16), strict=True)
    assert (generated(floats, "--fill", "ones")["x"] == 1).all()


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("--dim", "bach=2", "no input has a dimension named 'bach'"),
        ("--dim", "batch=-1", "NAME=N"),
        ("--range", "z=0:1", "one of the model's inputs"),
        ("--range", "x=1:0", "LO at most HI"),
        ("--range", "k=0.2:0.8", "does not suit int64"),
        ("--shape", "x=2xx3", "INPUT=2x3"),
        ("--shape", "x=2x3", "must be float32[batch,length,3]"),
    ],
)
def test_bad_settings(floats, option, value, cause):
    assert cause in refusal("trace", floats, option, value)


def test_unknown_rank_asks_for_a_shape(tmp_path):
    path = model(tmp_path / "m.onnx", "float[] x", "y = Neg (x)")
    assert "--shape x=2x3" in refusal("trace", path)
    assert generated(path, "--shape", "x=4x5")["x"].shape == (4, 5)


def test_indices_span_their_tables(tmp_path):
    body = table("words", 50, 4) + table("kinds", 4, 2) + table("shifted", 12, 4)
    body += """flat = Flatten (a)  y = Gather (words, flat)  wide = Cast <to = 7> (b)
               z = Gather <axis = 1> (kinds, wide)
               two = Constant <value_int = 2> ()  moved = Add (c, two)  w = Gather (shifted, moved)"""
    values = generated(model(tmp_path / "m.onnx", "int64[n, m] a, int32[n, m] b, int64[n, m] c", body))
    assert [(values[name].min(), values[name].max()) for name in "abc"] == [(0, 49), (0, 1), (0, 9)]


def test_a_decoder_gets_a_consistent_mask_positions_and_cache(tmp_path):
    inputs = """int64[batch, tokens] input_ids, int64[batch, total] attention_mask, int64[batch, tokens] position_ids,
                float[batch, 2, past, 4] past_key, int64[batch] lengths, float["2*(tokens + 1)"] extra"""
    values = generated(model(tmp_path / "m.onnx", inputs, table("words", 50, 4) + "y = Gather (words, input_ids)"))
    tokens, past, mask = values["input_ids"].shape[1], values["past_key"].shape[2], values["attention_mask"]
    assert mask.shape[1] == past + tokens and past > 1
    assert set(mask.flat) == {0, 1} and mask[:, 0].all() and (np.diff(mask) <= 0).all()
    assert (values["position_ids"] == np.arange(past, past + tokens)).all()
    assert values["lengths"].min() >= 1 and values["lengths"].max() == tokens
    assert values["extra"].shape == (2 * (tokens + 1),)


def test_sizes_that_the_model_needs_but_does_not_declare(tmp_path):
    values = generated(model(tmp_path / "a.onnx", "float[a0, a1] a, float[b0, b1] b", "y = Add (a, b)"))
    assert values["a"].shape == values["b"].shape and len({1, *values["a"].shape}) == 3
    values = generated(model(tmp_path / "b.onnx", "float[n, c, h, w] x", table("k", 1, 3, 130, 1) + "y = Conv (x, k)"))
    assert values["x"].shape[1:] == (3, 224, 224)


def test_strings_come_from_the_vocabulary(tmp_path):
    body = 'y = ai.onnx.ml.LabelEncoder <keys_strings = ["red", "green"], values_int64s = [1, 2]> (x)'
    assert set(generated(model(tmp_path / "m.onnx", "string[20] x", body))["x"]) == {"red", "green"}


def test_each_column_gets_its_own_categories(tmp_path):
    body = """all = Concat <axis = 1> (a, b)  one = Constant <value_int = 1> ()  two = Constant <value_int = 2> ()
        p = Gather <axis = 1> (all, one)  y = ai.onnx.ml.OneHotEncoder <cats_int64s = [10, 20], zeros = 0> (p)
        q = Gather <axis = 1> (all, two)  z = ai.onnx.ml.OneHotEncoder <cats_int64s = [300, 400], zeros = 0> (q)"""
    values = generated(model(tmp_path / "m.onnx", "int64[30, 1] a, int64[30, 2] b", body))
    assert [set(column) for column in values["b"].T] == [{10, 20}, {300, 400}]


def test_thresholds_are_found_behind_a_scaler(tmp_path):
    body = "s = ai.onnx.ml.Scaler <offset = [-9000.0], scale = [4.0]> (x) " + tree("BRANCH_LEQ").replace("(x)", "(s)")
    assert set(generated(model(tmp_path / "m.onnx", "float[30, 6] x", body))["y"].flat) == {1, 9}


def norm(epsilon):
    return f"""s = Constant <value_floats = [1.0, 2.0, 1.0, 3.0, 1.0, 2.0]> ()
               y = LayerNormalization <epsilon = {epsilon}> (x, s)"""


def tree(mode):
    return f"""y = ai.onnx.ml.TreeEnsembleRegressor <n_targets = 1,
        nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2],
        nodes_featureids = [4, 0, 0], nodes_modes = ["{mode}", "LEAF", "LEAF"], nodes_values = [731.25, 0.0, 0.0],
        nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0],
        target_nodeids = [1, 2], target_ids = [0, 0], target_weights = [1.0, 9.0]> (x)"""


BRANCH = """a = Abs (x)  m = ReduceMax <keepdims = 0> (a)  ten = Constant <value_float = 10.0> ()
    big = Greater (m, ten)
    y = If (big) <then_branch = t () => (float[n, 6] p) { p = Div (x, m) },
                  else_branch = e () => (float[n, 6] q) { q = Tanh (x) }>"""
RESHAPE = "s = Constant <value_ints = [{}, -1]> ()  r = Reshape (x, s)  y = Softmax (r)"

HIDDEN_FAULTS = {
    "baked batch size": (RESHAPE.format(0), RESHAPE.format(2)),
    "frozen branch": (BRANCH, "y = Tanh (x)"),
    "lost epsilon": (norm("1e-5"), norm("1e-12")),
    "strict threshold": (tree("BRANCH_LEQ"), tree("BRANCH_LT")),
}


@pytest.mark.parametrize("fault", HIDDEN_FAULTS)
def test_eight_samples_find_what_one_hides(tmp_path, fault):
    right, wrong = (model(tmp_path / f"{k}.onnx", "float[n, 6] x", body) for k, body in enumerate(HIDDEN_FAULTS[fault]))
    report("compare", right, wrong, status=0)
    report("compare", right, right, "--samples", 8, status=0)
    result = report("compare", right, wrong, "--samples", 8, status=1)
    culprit = result["culprits"][0]
    assert culprit["sample_label"] == result["inputs"]["samples"][culprit["sample"]]["label"]


@pytest.mark.parametrize(
    ("body", "words"), [("y = Sub (x, x)", "is constant"), ("z = Sub (x, x)  y = Div (z, z)", "is all NaN")]
)
def test_weak_outputs_give_a_warning(tmp_path, body, words):
    path = model(tmp_path / "m.onnx", "float[n, 6] x", body)
    assert any(words in warning for warning in report("compare", path, path, status=0)["warnings"])

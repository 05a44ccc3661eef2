"""Generated inputs must be valid, and must bring out faults that ordinary ones hide."""

import numpy as np
import onnx
import pytest
from onnx import parser

from support import MODELS, lockstep, onnxruntime_outputs, refusal, report, save_model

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
    paths = path.with_name("base.onnx"), path
    shapes = [onnx.load(each).graph.input[0].type.tensor_type.shape.dim for each in paths]
    fixed = [f"--dim={a.dim_param}={b.dim_value}" for a, b in zip(*shapes, strict=True) if a.dim_param and b.dim_value]
    result = report("compare", *paths, "--harm-trials", 0, *fixed)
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


def constant(name, *values):
    return f"{name} = Constant <value_ints = {list(values)}> () "


def test_ids_are_followed_through_equal_and_a_cast(tmp_path):
    body = constant("classes", *range(40)) + "y = Equal (a, classes) " + table("words", 30, 4)
    body += "whole = Cast <to = 6> (b)  z = Gather (words, whole)"
    values = generated(model(tmp_path / "m.onnx", "int64[50, 1] a, float[50] b", body))
    assert [(values[name].min(), values[name].max()) for name in "ab"] == [(0, 39), (0, 29)]
    assert (values["b"] % 1 == 0).all()


LOOP = """go = Constant <value = bool {1}> ()
    y = Loop (k, go) <body = b (int64 i, bool c) => (bool d, float[1, 5] row) {
              d = Identity (c)  row = Gather (x, i) }>"""


@pytest.mark.parametrize(
    ("declared", "body"),
    [
        ("int64[4]", "y = Expand (x, k)"),
        ("int64[r]", "y = Expand (x, k)"),
        ("int64[2]", "y = Reshape (x, k)"),
        ("int64[5]", "y = Reshape (x, k)"),
        ("int64[3]", "y = Resize (x, , , k)"),
        ("int64[r]", "y = Tile (x, k)"),
        ("int64[r]", "y = Pad (x, k)"),
        ("int64[r]", "y, z = Split <axis = 2> (x, k)"),
        ("int64[2]", "y = ReduceSum (x, k)"),
        ("int64[r]", "y = Squeeze (x, k)"),
        ("int64[2]", "y = Unsqueeze (x, k)"),
        ("int64", "y = CumSum (x, k)"),
        ("int64", LOOP),
    ],
)
def test_shapes_axes_and_bounds_are_valid(tmp_path, declared, body):
    path = model(tmp_path / "m.onnx", f"float[n, 1, 5] x, {declared} k", body)
    values = generated(path)
    assert onnxruntime_outputs(path, {name: values[name] for name in "xk"})["y"].size
    assert report("compare", path, path, "--samples", 6, status=0)["warnings"] == []


def test_unnamed_open_axes_that_belong_together(tmp_path):
    body = constant("one", 1) + constant("two", 2) + table("w", 8, 1, 256)
    body += "f = Unsqueeze (audio, one)  c = Conv (f, w)  m = ReduceMean <keepdims = 0> (c, two)  y = Add (state, m)"
    values = generated(model(tmp_path / "m.onnx", "float[?, ?] audio, float[2, ?, 8] state", body))
    assert values["state"].shape[1] == values["audio"].shape[0] > 1


def test_sizes_are_sought_that_leave_something_to_compare(tmp_path):
    body = constant("one", 1) + constant("start", 100) + constant("end", 2**62) + "y = Slice (x, start, end, one)"
    record = report("trace", model(tmp_path / "a.onnx", "float[3, frames] x", body), status=0)["inputs"]
    assert record["samples"][0]["dims"]["frames"] > 100
    body = constant("single", 1, 4, 0) + "y = Reshape (x, single)"
    batch, _, frames = generated(model(tmp_path / "b.onnx", "float[batch, 4, frames] x", body))["x"].shape
    assert batch == 1 and frames > 1


def test_later_samples_are_padded_on_the_left(tmp_path):
    last = constant("one", 1) + "y = ReduceMax (mask, one)"
    first = constant("zero", 0) + "y = Gather <axis = 1> (mask, zero)"
    paths = [model(tmp_path / f"{k}.onnx", "int64[n, m] mask", body) for k, body in enumerate((last, first))]
    report("compare", *paths, "--samples", 4, status=0)
    report("compare", *paths, "--samples", 8, status=1)


def test_grouped_attention_gets_a_cache_that_its_mask_counts(tmp_path):
    inputs = "float[batch, tokens, 64] q, int64[batch, total] mask, float[batch, 2, past, size] past_key"
    body = """n = ReduceSum <keepdims = 0> (mask, one)  less = Sub (n, one)  last = Cast <to = 6> (less)
        s = Shape <start = 1> (mask)  all = Cast <to = 6> (s)
        y, k, v = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2>
            (q, , , past_key, past_key, last, all)"""
    values = generated(model(tmp_path / "m.onnx", inputs, constant("one", 1) + body, "float k"))
    past = values["past_key"]
    assert past.shape[::3] == (1, 8) and values["mask"].all()
    np.testing.assert_array_equal(values["k"][:, :, : past.shape[2]], past)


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


@pytest.mark.parametrize("more", [[], ["--samples", 8]], ids=["probes", "eight"])
@pytest.mark.parametrize("fault", HIDDEN_FAULTS)
def test_more_samples_find_what_one_hides(tmp_path, fault, more):
    right, wrong = (model(tmp_path / f"{k}.onnx", "float[n, 6] x", body) for k, body in enumerate(HIDDEN_FAULTS[fault]))
    report("compare", right, wrong, "--samples", 1, "--fail-on", "outputs", status=0)
    report("compare", right, right, *more, status=0)
    result = report("compare", right, wrong, *more, status=1)
    assert result["outputs"][0]["pooled"]["samples"] == (8 if more else 1)
    culprit = result["culprits"][0]
    assert culprit["sample_label"] == result["inputs"]["samples"][culprit["sample"]]["label"]


CACHED = "c = Concat <axis = 1> (past, x)  y = Add (c, mask)"
FROZEN = {
    "named": ("float[n, 6] x", "float[1, 6] x", "y = Neg (x)", ["'n' of input 'x' at 1"]),
    "unnamed": ("float[?, 6] x", "float[1, 6] x", "y = Neg (x)", ["axis 0 of input 'x' at 1"]),
    "no rank": ("float[] x", "float[2] x", "y = Neg (x)", ["axis 0 of input 'x' at 2"]),
    "two": ("float[n, k] x", "float[1, 8] x", "y = Neg (x)", ["'n'", "'k'"]),
    "unnamed together": (
        "float[?, 2] x, float[3, ?] z",
        "float[4, 2] x, float[3, 4] z",
        "y = MatMul (z, x)",
        ["axis 0 of input 'x' at 4"],
    ),
    "a sum": (
        "float[1, n] x, float[1, p] past, float[1, t] mask",
        "float[1, 3] x, float[1, 4] past, float[1, 7] mask",
        CACHED,
        ["'n'", "'p'", "'t'"],
    ),
    "one that weights demand": ("float[n, k] x", "float[1, 6] x", table("w", 6, 2) + "y = MatMul (x, w)", ["'n'"]),
    "declared open, but not": (
        "float[n, 6] x",
        "float[1, 6] x",
        "s = Constant <value_ints = [6]> ()  y = Reshape (x, s)",
        [],
    ),
    "in the baseline": ("float[1, 6] x", "float[n, 6] x", "y = Neg (x)", []),
}


@pytest.mark.parametrize("case", FROZEN)
def test_a_size_that_the_candidate_fixes_is_a_fault_if_the_baseline_takes_another(tmp_path, case):
    *inputs, body, expected = FROZEN[case]
    pair = [model(tmp_path / f"{k}.onnx", each, body) for k, each in enumerate(inputs)]
    result = report("compare", *pair, status=1 if expected else 0)
    assert result["diagnosis"] == ("fault" if expected else "equivalent")
    for words, culprit in zip(expected, result["culprits"], strict=True):
        assert words in culprit["message"]


def test_a_size_that_the_user_chose_may_be_fixed(tmp_path):
    pair = [model(tmp_path / f"{size}.onnx", f"float[{size}, 6] x", "y = Neg (x)") for size in ("n", 1)]
    np.save(tmp_path / "x.npy", np.ones((1, 6), np.float32))
    fingerprint = report("compare", *pair, "--samples", 1, status=1)["culprits"][0]["fingerprint"]
    for option in (
        ["--dim", "n=1"],
        ["--shape", "x=1x6"],
        ["--inputs", tmp_path / "x.npy"],
        ["--accept", fingerprint],
    ):
        report("compare", *pair, *option, status=0)


@pytest.mark.parametrize(
    ("body", "words", "status"),
    [("y = Sub (x, x)", "is constant", 0), ("z = Sub (x, x)  y = Div (z, z)", "is all NaN", 1)],
)
def test_weak_outputs_give_a_warning(tmp_path, body, words, status):
    path = model(tmp_path / "m.onnx", "float[n, 6] x", body)
    assert any(words in warning for warning in report("compare", path, path, status=status)["warnings"])

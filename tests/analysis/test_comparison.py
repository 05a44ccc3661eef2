"""The rules of docs/comparison.md, through the command line and against numpy."""

import math

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from support import make_model, report, save_arrays, save_model

NAN, INF = np.nan, np.inf
LEVELS = [0, 1e-4, 1e-3, 0.01, 0.1, 1, 10, 100]


def f32(*values):
    return np.array(values, np.float32)


def constant(name, value):
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))


def compare_nodes(folder, baseline, candidate, *options):
    """Each side is a list of nodes, whose results named y... are its outputs."""
    paths = [
        save_model(
            folder / f"{role}.onnx",
            make_model(nodes, {}, [y for n in nodes for y in n.output if y[0] == "y"], domains={"ai.onnx.ml": 1}),
        )
        for role, nodes in (("baseline", baseline), ("candidate", candidate))
    ]
    return report("compare", *paths, *options)


def judge(folder, expected, got, *options):
    result = compare_nodes(folder, [constant("y", expected)], [constant("y", got)], "--fail-on", "outputs", *options)
    (output,) = result["outputs"]
    assert result["passed"] == (output["status"] == "SUCCESS" and result["diagnosis"] != "undecided")
    return output


def numpy_metrics(expected, got):
    e, g = expected.astype(np.float64).ravel(), got.astype(np.float64).ravel()
    one_nan = np.isnan(e) != np.isnan(g)
    ordinary = np.isfinite(e) & np.isfinite(g)
    e, g = np.where(ordinary, e, 0), np.where(ordinary, g, 0)
    d = np.abs(g - e)
    l2 = np.linalg.norm(d) / np.linalg.norm(e)
    return {
        "abs": d.max(),
        "rel": (d / (np.abs(e) + 1e-3)).max(),
        "sum": d.sum(),
        "n": d.size - one_nan.sum(),
        "dnan": one_nan.sum(),
        "argmax": d.argmax(),
        "l2": l2,
        "cosine": e @ g / np.linalg.norm(e) / np.linalg.norm(g),
        "snr_db": -20 * np.log10(l2),
    }, [(d > level).sum() for level in LEVELS]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("count", "spoiled"), [(7, False), (1000, True), (70001, False), (70001, True)])
def test_metrics_and_mismatches_agree_with_numpy(tmp_path, dtype, count, spoiled):
    rng = np.random.default_rng(count)
    expected = (10 * rng.standard_normal(count)).astype(dtype)
    got = (expected + rng.standard_normal(count) * 10 ** rng.uniform(-6, 2.5, count)).astype(dtype)
    if spoiled:
        expected[[3, 600, 601, -1]], got[[3, 600, 700, -1]] = [NAN, INF, NAN, -INF], [NAN, INF, NAN, -INF]
    output = judge(tmp_path, expected, got, "--atol", 0.01, "--rtol", 0.02)
    figures, counts = numpy_metrics(expected, got)
    assert {name: output["metrics"][name] for name in figures} == pytest.approx(figures, rel=1e-10)
    assert output["metrics"]["rep"] == counts
    failing = (~np.isclose(got.astype(float), expected.astype(float), 0.02, 0.01, equal_nan=True)).sum()
    assert output["mismatches"] == failing and f"{failing} of {count} differ" in output["message"]
    assert judge(tmp_path, expected, got, "--atol", 0.01, "--rtol", 0.02, "--threads", 3) == output


@pytest.mark.parametrize(
    ("expected", "got", "options", "status"),
    [
        (f32(1), f32(1.0019), [], "SUCCESS"),
        (f32(1), f32(1.0021), [], "RESULT_DIFFERS"),
        (f32(2), f32(1), ["--atol", 0, "--rtol", 0.5], "SUCCESS"),
        (f32(1), f32(2), ["--atol", 0, "--rtol", 0.5], "RESULT_DIFFERS"),
        (f32(0), f32(-0.0), ["--atol", 0, "--rtol", 0], "SUCCESS"),
        (f32(NAN, INF, -INF), f32(-NAN, INF, -INF), [], "SUCCESS"),
        (f32(NAN), f32(0), ["--atol", 1e9], "RESULT_DIFFERS"),
        (f32(0), f32(NAN), ["--atol", 1e9], "RESULT_DIFFERS"),
        (f32(INF), f32(3e38), [], "RESULT_DIFFERS"),
        (f32(INF), f32(-INF), [], "RESULT_DIFFERS"),
        (np.array([2**62]), np.array([2**62 + 1]), ["--atol", 5], "RESULT_DIFFERS"),
        (np.array([2**64 - 1], np.uint64), np.array([2**64 - 2], np.uint64), [], "RESULT_DIFFERS"),
        (np.array([True]), np.array([False]), ["--atol", 5], "RESULT_DIFFERS"),
        (np.array(["é", ""], object), np.array(["é", ""], object), [], "SUCCESS"),
        (np.array(["a"], object), np.array(["ab"], object), [], "RESULT_DIFFERS"),
        (np.array([1 + 2j], np.complex64), np.array([1 + 2.0001j], np.complex64), [], "SUCCESS"),
        (np.array([1 + 2j]), np.array([1 - 2j]), [], "RESULT_DIFFERS"),
        (f32(1, 2), np.array([[1.0, 2.0]]), [], "TYPE_MISMATCH"),
        (f32(1, 2), f32([1, 2]), [], "SHAPE_MISMATCH"),
        (f32(), f32(), [], "SUCCESS"),
        (f32(0, 255), f32(-7, 300), ["--post-processing"], "SUCCESS"),
        (f32(300), f32(300), ["--post-processing"], "RESULT_DIFFERS"),
        (f32(1, 2, 3, 4), f32(1, 2, 3, 5), ["--mismatch-share", 0.25], "SUCCESS"),
        (f32(1, 2, 3, 4), f32(1, 2, 4, 5), ["--mismatch-share", 0.25], "RESULT_DIFFERS"),
    ],
)
def test_status(tmp_path, expected, got, options, status):
    assert judge(tmp_path, expected, got, *options)["status"] == status


def test_message_gives_the_worst_failing_element(tmp_path):
    # 10009 is further off, but within its tolerance.
    output = judge(tmp_path, f32([10000, 1, 2], [3, 4, 5]), f32([10009, 1.25, 2], [3, 4.5, 5]))
    assert output["message"] == (
        "expected 4 (0x40800000), got 4.5 (0x40900000), difference 0.5, tolerance 0.005, at index 4 [1,1]; "
        "2 of 6 differ"
    )
    assert output["least_atol"] == pytest.approx(0.496)
    assert output["least_tolerance"] == pytest.approx(0.125)


def test_metrics_at_the_extremes(tmp_path):
    assert judge(tmp_path, np.array([2**62, 5]), np.array([2**62 + 3, 5]))["metrics"]["abs"] == 3
    assert judge(tmp_path, np.array([-(2**63)]), np.array([2**63 - 1]))["metrics"]["abs"] == 2.0**64
    infinite = judge(tmp_path, f32(1, INF), f32(1, 2))["metrics"]
    assert [infinite[name] for name in ("abs", "rel", "l2", "argmax")] == ["Infinity"] * 3 + [1]
    same = judge(tmp_path, f32(0, NAN), f32(0, NAN))["metrics"]
    assert [same[name] for name in ("abs", "n", "l2", "cosine", "snr_db")] == [0, 2, 0, 1, "Infinity"]


def test_top_classes(tmp_path):
    rng = np.random.default_rng(0)
    expected = rng.standard_normal((40, 600)).astype(np.float32)
    got = expected + 0.5 * rng.standard_normal(expected.shape).astype(np.float32)
    places = (got > got[np.arange(40), expected.argmax(1), None]).sum(1)
    output = judge(tmp_path, expected, got)
    assert (output["top1"], output["top5"]) == ((places < 1).mean(), (places < 5).mean())


def sequence(*items):
    nodes = [constant(f"c{k}", item) for k, item in enumerate(items)]
    return [*nodes, helper.make_node("SequenceConstruct", [node.output[0] for node in nodes], ["y"])]


def maps(keys, *values):
    labels = {"classlabels_strings" if isinstance(keys[0], str) else "classlabels_int64s": keys}
    return [constant("c", f32(*values)), helper.make_node("ZipMap", ["c"], ["y"], domain="ai.onnx.ml", **labels)]


def optional(value=None):
    if value is not None:
        return [constant("c", value), helper.make_node("Optional", ["c"], ["y"])]
    return [helper.make_node("Optional", [], ["y"], type=helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None))]


@pytest.mark.parametrize(
    ("baseline", "candidate", "status", "words"),
    [
        (sequence(f32(1), f32(2, 3)), sequence(f32(1), f32(2, 3.0001)), "SUCCESS", "within"),
        (sequence(f32(1), f32(2, 3)), sequence(f32(1), f32(2, 4)), "RESULT_DIFFERS", "item 1: expected 3"),
        (sequence(f32(1), f32(2, 3)), sequence(f32(1, 2), f32(3)), "SHAPE_MISMATCH", "item 0"),
        (sequence(f32(1)), sequence(f32(1), f32(2)), "RESULT_DIFFERS", "length 1, got 2"),
        (sequence(f32(1)), [constant("y", f32(1))], "TYPE_MISMATCH", "expected a sequence"),
        (maps([1, 2], [0.25, 0.75]), maps([2, 1], [0.75, 0.2501]), "SUCCESS", "within"),
        (maps(["a", "b"], [0.25, 0.75]), maps(["b", "a"], [0.5, 0.25]), "RESULT_DIFFERS", "key 'b'"),
        (maps([1, 2], [0.25, 0.75]), maps([1, 3], [0.25, 0.75]), "RESULT_DIFFERS", "keys differ"),
        (maps([1], [1]), maps([1, 3], [1, 0]), "RESULT_DIFFERS", "size 1, got 2"),
        (maps([1], [1]), maps(["1"], [1]), "TYPE_MISMATCH", "keys"),
        (optional(), optional(), "SUCCESS", "identical"),
        (optional(f32(1)), optional(), "TYPE_MISMATCH", "empty optional"),
    ],
)
def test_sequences_maps_and_optionals(tmp_path, baseline, candidate, status, words):
    (output,) = compare_nodes(tmp_path, baseline, candidate)["outputs"]
    assert output["status"] == status and words in output["message"]


@pytest.mark.parametrize(
    ("declared", "fits"),
    [
        ((np.float32, ["n", None]), True),
        ((np.float32, None), True),
        ((np.float32, [1, 3]), False),
        ((np.float32, [2]), False),
        ((np.float64, [1, 2]), False),
    ],
)
def test_declared_type_warns_in_a_compare_and_fails_a_check(tmp_path, declared, fits):
    path = save_model(tmp_path / "model.onnx", make_model([constant("y", f32([1, 2]))], {}, {"y": declared}))
    compared = report("compare", path, path, status=0)
    assert any("declared" in warning for warning in compared["warnings"]) != fits
    expected = save_arrays(tmp_path / "expected.npz", {"y": f32([1, 2])})
    assert report("check", path, "--expected", expected)["passed"] == fits


@pytest.mark.parametrize(
    ("dtype", "shape", "status"),
    [(np.float32, [2], "SUCCESS"), (np.float32, [3], "SHAPE_MISMATCH"), (np.int64, [2], "TYPE_MISMATCH")],
)
def test_a_sequence_is_held_against_the_declared_type_of_its_items(tmp_path, dtype, shape, status):
    nodes = [constant("y", f32(1, 2)), helper.make_node("SequenceConstruct", ["y"], ["s"])]
    model = make_model(nodes, {}, ["y"])
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model.graph.output.append(helper.make_tensor_sequence_value_info("s", element, shape))
    expected = save_arrays(tmp_path / "expected.npz", {"y": f32(1, 2)})
    outputs = report("check", save_model(tmp_path / "model.onnx", model), "--expected", expected)["outputs"]
    assert outputs[-1]["status"] == status


def numpy_summary(value):
    padded = np.append(value.astype(np.float64), np.zeros(-value.size % 4))
    sums = [quarter.sum() for quarter in np.split(padded, 4)]
    return "".join(chr(65 + math.trunc(total) % 26) if abs(total) < 1e10 else "?" for total in sums)


def test_summaries(tmp_path):
    rng = np.random.default_rng(0)
    values = [f32([0, 1], [2, 3]), f32(-1.9, NAN, 1e10, -INF), f32(), np.array(27), np.array([-1e4, -1e9, 3, 4, 5])]
    for count in (3, 5, 66, 2049, 140001):
        for dtype in (np.float16, np.float32, np.float64, np.int8, np.int64, bool):
            values.append((20 * rng.standard_normal(count)).astype(dtype))
    nodes = [constant(f"y{k}", value) for k, value in enumerate(values)]
    path = save_model(tmp_path / "model.onnx", make_model(nodes, {}, ["y0"]))
    sides = [row["candidate"] for row in report("trace", path, status=0)["rows"]]
    summaries = [side["summary"] for side in sides if side["kind"] == "RESULT"]
    assert summaries[:2] == ["ABCD", "Z???"]
    assert summaries == [numpy_summary(value) for value in values]


def pairing_cost(a, b):
    floats = a["dtype"].startswith("float") and b["dtype"].startswith("float")
    same_rank = len(a["shape"]) == len(b["shape"])
    return (
        1000 * (a["kind"] != b["kind"])
        + (2 if floats else 10) * (a["dtype"] != b["dtype"])
        + 10 * (a["op_type"] != b["op_type"])
        + sum(abs(ord(x) - ord(y)) for x, y in zip(a["summary"], b["summary"], strict=True))
        + abs(math.prod(a["shape"]) - math.prod(b["shape"]))
        + (sum(abs(x - y) for x, y in zip(a["shape"], b["shape"], strict=True)) if same_rank else 100)
    )


@pytest.mark.parametrize("seed", range(6))
def test_sequence_alignment_is_a_cheapest_path(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shapes, dtypes = [(4,), (2, 2), (3, 5), (2500,), (50, 50)], [np.float32, np.float16, np.int32]
    pool = [rng.integers(0, 9, shapes[k % 5]).astype(dtypes[k % 3]) for k in range(15)]
    lists = [[constant(f"c{k}", pool[at]) for k, at in enumerate(rng.integers(15, size=n))] for n in (20, 10 * seed)]
    rows = compare_nodes(tmp_path, *([*nodes, constant("y", f32(1))] for nodes in lists), "--align", "sequence")["rows"]
    baseline, candidate = ([row[side] for row in rows if row[side]] for side in ("baseline", "candidate"))
    assert [side["name"] for side in baseline] == [f"c{k}" for k in range(20)] + ["y", "y"]

    above = [1000 * j for j in range(len(candidate) + 1)]
    for a in baseline:
        line = [above[0] + 1000]
        for j, b in enumerate(candidate):
            line.append(min(above[j] + pairing_cost(a, b), above[j + 1] + 1000, line[j] + 1000))
        above = line
    costs = [1000 if row["mark"] in "-+" else pairing_cost(row["baseline"], row["candidate"]) for row in rows]
    assert sum(costs) == above[-1]
    assert [row["mark"] == "=" for row in rows] == [cost == 0 for cost in costs]

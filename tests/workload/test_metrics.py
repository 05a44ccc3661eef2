"""Pooled metrics against numpy on onnxruntime's outputs, for each kind of task, with a short last batch."""

import itertools

import numpy as np
import pytest
from onnx import helper

from support import lockstep, make_model, onnxruntime_outputs, refusal, report, save_arrays, save_model

node = helper.make_node
RNG = np.random.default_rng(1)
ROWS, BATCH = 37, 8


@pytest.fixture(autouse=True)
def same_numbers():
    """Whichever tests ran before."""
    RNG.bit_generator.state = np.random.default_rng(1).bit_generator.state


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def numpy_metrics(a, b, probabilities=False):
    a, b = (x.astype(np.float64).reshape(-1, x.shape[-1]) for x in (a, b))
    p, q = (np.log(x) if probabilities else log_softmax(x) for x in (a, b))
    return {
        "abs": np.abs(a - b).max(),
        "l2": np.linalg.norm(a - b) / np.linalg.norm(a),
        "cosine": ((a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)).min(),
        "top1": (a.argmax(-1) == b.argmax(-1)).mean(),
        "kl": (np.exp(p) * (p - q)).sum(-1).mean(),
        "psnr": 10 * np.log10(np.ptp(a) ** 2 / ((a - b) ** 2).mean()),
    }


def assert_metrics(pooled, expected):
    assert {name: pooled[name] for name in expected} == pytest.approx(expected, rel=1e-4)


class Pair:
    """A model and a copy with noisy weights, with onnxruntime's outputs of each."""

    def __init__(self, folder, build, weights, inputs):
        noisy = weights + 0.3 * np.random.default_rng(2).standard_normal(weights.shape).astype(np.float32)
        paths = save_model(folder / "a.onnx", build(weights)), save_model(folder / "b.onnx", build(noisy))
        self.a, self.b = (onnxruntime_outputs(path, inputs) for path in paths)
        data = save_arrays(folder / "data.npz", inputs)
        self.command = "compare", *paths, "--inputs", data, "--batch", BATCH, "--fail-on", "outputs"

    def pooled(self, *options, **how):
        self.run = report(*self.command, *options, **how)
        return {output["name"]: output["pooled"] for output in self.run["outputs"]}


X, W = normal(ROWS, 6), normal(6, 10)


@pytest.fixture
def classifier(tmp_path):
    nodes = [
        node("MatMul", ["x", "w"], ["logits"]),
        node("Softmax", ["logits"], ["probabilities"]),
        node("ArgMax", ["logits"], ["class"], axis=1, keepdims=0),
    ]
    outputs = ["logits", "probabilities", "class"]
    return Pair(tmp_path, lambda w: make_model(nodes, {"x": (np.float32, ["n", 6])}, outputs, {"w": w}), W, {"x": X})


def test_a_classifier(classifier):
    pooled = classifier.pooled()
    for name in ("logits", "probabilities"):
        assert_metrics(pooled[name], numpy_metrics(classifier.a[name], classifier.b[name], name != "logits"))
    a, b = classifier.a["logits"], classifier.b["logits"]
    each = [numpy_metrics(a[k : k + BATCH], b[k : k + BATCH])["l2"] for k in range(0, ROWS, BATCH)]
    spread = {"min": min(each), "mean": np.mean(each), "std": np.std(each), "max": max(each)}
    assert_metrics(pooled["logits"]["spread"]["l2"], spread)
    assert [worst["sample"] for worst in pooled["logits"]["worst"]] == list(np.argsort(each)[::-1][:3])
    assert (pooled["logits"]["samples"], pooled["logits"]["failing"]) == (5, 5)
    assert f"top1 {pooled['logits']['top1']:.6g}" in lockstep(*classifier.command).stdout


def test_a_suggested_tolerance_passes_on_all_samples(classifier):
    command = *classifier.command, "--pair-output", "class="
    least = max(output["least_tolerance"] for output in report(*command, status=1)["outputs"])
    lockstep(*command, "--atol", repr(least), "--rtol", repr(least), status=0)
    lockstep(*command, "--atol", least * 0.99, "--rtol", least * 0.99, status=1)


@pytest.mark.parametrize("form", ["npy", "text", "column"])
def test_accuracy_against_labels(tmp_path, classifier, form):
    labels = np.where(np.arange(ROWS) % 5, classifier.a["class"], 3)
    np.save(tmp_path / "npy", labels)
    (tmp_path / "text").write_text("".join(f"{label}\n" for label in labels))
    (tmp_path / "column").write_text("id,Truth\n" + "".join(f"{k},{label}\n" for k, label in enumerate(labels)))
    item = {"npy": tmp_path / "npy.npy", "text": tmp_path / "text", "column": f"truth={tmp_path}/column"}[form]
    right = [(outputs["class"] == labels).mean() for outputs in (classifier.a, classifier.b)]
    assert right[0] > right[1]
    for pooled in classifier.pooled("--labels", item, "--require", "accuracy_drop=0", status=1).values():
        assert_metrics(pooled, {"accuracy_drop": right[0] - right[1]})
        assert_metrics(pooled["accuracy"], {"baseline": right[0], "candidate": right[1]})


@pytest.mark.parametrize(
    ("labels", "words"),
    [([0] * 36, "36 labels for 37 rows"), ([0] * 38, "fit no output"), ([0.5] * 37, "not the number of a class")],
)
def test_labels_that_do_not_fit_are_refused(tmp_path, classifier, labels, words):
    np.save(tmp_path / "labels.npy", labels)
    assert words in refusal(*classifier.command, "--labels", tmp_path / "labels.npy")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--require", "accuracy_drop=0"], "needs the option 'labels'"),
        (["--require", "boxes=1"], "needs the option 'boxes'"),
        (["--boxes", "logits,score"], "'score' is not an output"),
        (["--boxes", "logits"], "must be [..., n, 4]"),
        (["--mask", "logit=x"], "name of an output"),
        (["--mask", "logits=z"], "'z', which is not an input"),
        (["--mask", "logits=x"], "does not lead"),
    ],
)
def test_a_task_that_does_not_fit_the_model_is_refused(classifier, options, words):
    assert words in refusal(*classifier.command, *options)


@pytest.mark.parametrize(("rows", "warned"), [(40, True), (400, False)])
def test_a_small_set_gets_a_warning_and_still_passes(tmp_path, classifier, rows, warned):
    model, data = classifier.command[1], save_arrays(tmp_path / "more.npz", {"x": normal(rows, 6)})
    run = report("compare", model, model, "--inputs", data, "--require", "logits:top1=0.99", status=0)
    assert any("too small" in warning for warning in run["warnings"]) == warned


def test_an_encoder_leaves_padding_out_but_not_of_a_pooled_output_as_wide_as_the_sequence(tmp_path):
    mask = (np.arange(6) < RNG.integers(1, 7, (ROWS, 1))).astype(np.int64)
    inputs = {"input_ids": RNG.integers(1, 20, mask.shape) * mask, "attention_mask": mask}
    nodes = [
        node("Gather", ["w", "input_ids"], ["hidden"]),
        node("ReduceMean", ["hidden", "one"], ["mean"], keepdims=0),
    ]
    outputs = {"hidden": (np.float32, ["n", "t", 6]), "mean": (np.float32, ["n", 6])}
    declared = dict.fromkeys(inputs, (np.int64, ["n", "t"]))
    pair = Pair(tmp_path, lambda w: make_model(nodes, declared, outputs, {"w": w, "one": [1]}), normal(20, 6), inputs)
    pooled = pair.pooled()
    assert_metrics(pooled["hidden"], numpy_metrics(pair.a["hidden"][mask == 1], pair.b["hidden"][mask == 1]))
    assert_metrics(pooled["mean"], numpy_metrics(pair.a["mean"], pair.b["mean"]))
    assert (pooled["hidden"]["mask"], pooled["mean"]["mask"]) == ("attention_mask", None)
    assert "'attention_mask' marks as padding" in lockstep(*pair.command).stdout
    assert_metrics(pair.pooled("--mask", "hidden=")["hidden"], numpy_metrics(pair.a["hidden"], pair.b["hidden"]))
    chosen = pair.pooled("--mask", "hidden=input_ids")["hidden"]
    assert (chosen["mask"], chosen["l2"]) == ("input_ids", pooled["hidden"]["l2"])


def iou(a, b):
    common = np.prod(np.clip(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0, None))
    return common / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - common)


def most_pairs(first, second, least):
    """By trying every order. A detection is four corners, a score and a class."""
    first, second = sorted([first.astype(np.float64), second.astype(np.float64)], key=len)
    same = [[a[5] == b[5] and iou(a[:4], b[:4]) >= least for b in second] for a in first]
    orders = itertools.permutations(range(len(second)), len(first))
    return max(sum(same[i][j] for i, j in enumerate(order)) for order in orders)


def f1(first, second, least=0.9):
    pairs = sum(most_pairs(a, b, least) for a, b in zip(first, second, strict=True))
    return 2 * pairs / sum(map(len, [*first, *second]))


def crowded_detections():
    """Boxes so alike that one overlaps several, and a greedy matching would miss pairs."""
    corners = np.float32([10, 10, 50, 50]) + 0.8 * normal(ROWS, 5, 4)
    return np.concatenate([corners, RNG.random((ROWS, 5, 1)), RNG.integers(0, 2, (ROWS, 5, 1))], -1, dtype=np.float32)


def detector(shift, order, keep=None):
    nodes = [node("Gather", ["x", "order"], ["sorted"], axis=1), node("Add", ["sorted", "shift"], ["all"])]
    constants = {"order": order, "shift": np.float32([*shift, 0, 0]), "parts": [4, 1, 1]}
    if keep:
        nodes += [node("Gather", ["all", "left"], ["lefts"], axis=2), node("Greater", ["lefts", "keep"], ["far"])]
        nodes += [node("Squeeze", ["far"], ["kept"]), node("Compress", ["all", "kept"], ["found"], axis=1)]
        constants |= {"left": 0, "keep": np.float32(keep)}
    nodes.append(node("Split", ["found" if keep else "all", "parts"], ["boxes", "scores", "classes"], axis=2))
    return make_model(nodes, {"x": (np.float32, ["n", 5, 6])}, ["boxes", "scores", "classes"], constants)


def detector_run(folder, x, keep, batch, *options, **how):
    models = detector([0] * 4, list(range(5)), keep), detector([1.2, -1, 0.9, 1.3], [3, 0, 4, 2, 1], keep)
    found = [
        [np.concatenate(list(onnxruntime_outputs(m, {"x": row[None]}).values()), -1)[0] for row in x] for m in models
    ]
    paths = [save_model(folder / f"{k}.onnx", model) for k, model in enumerate(models)]
    data = "--inputs", save_arrays(folder / "x.npz", {"x": x}), "--batch", batch
    task = "--boxes", "boxes,scores,classes", "--fail-on", "outputs"
    return *found, report("compare", *paths, *data, *task, *options, **how)


@pytest.mark.parametrize(("least", "score"), [(0.9, 0), (0.93, 0.3)])
def test_a_detector_whose_boxes_come_in_another_order(tmp_path, least, score):
    a, b, run = detector_run(tmp_path, crowded_detections(), None, BATCH, "--iou", least, "--min-score", score)
    expected = f1(*([image[image[:, 4] >= score] for image in side] for side in (a, b)), least)
    assert 0.1 < expected < 1
    assert run["outputs"][0]["pooled"]["boxes"] == pytest.approx(expected)


def test_a_requirement_on_boxes_judges_their_number_too(tmp_path):
    x = crowded_detections()[:12]
    a, b, run = detector_run(tmp_path, x, 10, 1, "--require", "boxes=0.3", status=0)
    assert sum(map(len, a)) < sum(map(len, b))
    assert [(r["output"], r["value"]) for r in run["requirements"]] == [("boxes", pytest.approx(f1(a, b)))]
    detector_run(tmp_path, x, 10, 1, "--require", "samples=1", status=1)


@pytest.mark.parametrize("layout", ["cxcywh", "xywh"])
def test_other_box_formats_give_the_figure_of_their_corners(tmp_path, layout):
    sides = crowded_detections(), crowded_detections()
    given = [side.copy() for side in sides]
    for boxes in given:
        boxes[..., 2:4] -= boxes[..., :2]
        boxes[..., :2] += boxes[..., 2:4] / 2 * (layout == "cxcywh")
    model = save_model(tmp_path / "m.onnx", make_model([node("Identity", ["x"], ["y"])], {"x": given[0]}, ["y"]))
    files = "--inputs", save_arrays(tmp_path / "x.npz", {"x": given[0]}), "--expected"
    run = report(
        "check", model, *files, save_arrays(tmp_path / "y.npz", {"y": given[1]}), "--boxes", "y", "--box-format", layout
    )
    assert run["outputs"][0]["pooled"]["boxes"] == pytest.approx(f1(*sides))


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        (["label", "scores"], "Output 'scores' differs by "),
        (["label"], "Output 'label' differs in 2 of 4 elements."),
        (["positive"], "Output 'positive' differs in 1 of 12 elements."),
    ],
)
def test_the_summary_counts_integers_and_leads_with_floats(tmp_path, outputs, words):
    x = np.float32([[5, 1, 4.9], [5, 1, 4.9], [9, 1, -0.1], [9, 1, 2]])
    nodes = [
        node("Add", ["x", "bias"], ["scores"]),
        node("ArgMax", ["scores"], ["label"], axis=1, keepdims=0),
        node("Greater", ["scores", "zero"], ["positive"]),
    ]
    weights = [{"bias": np.float32([0, 0, last]), "zero": np.float32(0)} for last in (0, 0.2)]
    pair = [save_model(tmp_path / f"{k}.onnx", make_model(nodes, {"x": x}, outputs, w)) for k, w in enumerate(weights)]
    inputs = save_arrays(tmp_path / "in.npz", {"x": x})
    assert words in report("compare", *pair, "--inputs", inputs, "--batch", 2, status=1)["summary"]

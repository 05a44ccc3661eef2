"""`--generate` against a plain loop in onnxruntime, on a small decoder in each exporter's conventions."""

import json

import numpy as np
import pytest
from onnx import helper

from support import declare, lockstep, make_model, onnxruntime_outputs, refusal, report, save_arrays, save_model

node = helper.make_node
VOCABULARY, WIDTH, LENGTH = 40, 8, 12
RNG = np.random.default_rng(3)
SHAPES = {"words": (VOCABULARY, WIDTH), "places": (32, WIDTH), "head": (WIDTH, VOCABULARY)}
SHAPES |= dict.fromkeys(["wq", "wk", "wv"], (WIDTH, WIDTH))
WEIGHTS = {name: (0.6 * RNG.standard_normal(shape)).astype(np.float32) for name, shape in SHAPES.items()}
PROMPTS = [[5, 9, 2, 31], [7, 1], [3, 3, 20]]
CACHE = ["key", "value"]


def attention(prefix, cached, scale):
    """One head. Its results are PREFIXkey, PREFIXvalue and PREFIXmixed."""
    key, value, *names = (prefix + name for name in [*CACHE, "kt", "raw", "factor", "scaled", "masked", "p", "mixed"])
    kt, raw, factor, scaled, masked, p, mixed = names
    pasts = [[f"past_key_values.0.{part}"] * cached + [f"new_{part}"] for part in CACHE]
    return [
        node("Concat", pasts[0], [key], axis=2),
        node("Concat", pasts[1], [value], axis=2),
        node("Transpose", [key], [kt], perm=[0, 1, 3, 2]),
        node("MatMul", ["q", kt], [raw]),
        node("Constant", [], [factor], value_float=scale),
        node("Mul", [raw, factor], [scaled], f"{prefix}scaling"),
        node("Add", [scaled, "bias"], [masked]),
        node("Softmax", [masked], [p]),
        node("MatMul", [p, value], [mixed]),
    ]


def decoder(style, noise=0.0, cached_scale=0.35):
    ids = (np.int64, ["batch", "sequence"])
    inputs = {"input_ids": ids, "attention_mask": (np.int64, ["batch", "total"])}
    outputs = ["logits"]
    nodes = []
    if style == "genai":  # it has no position_ids, and counts from the mask
        nodes += [node("CumSum", ["attention_mask", "1"], ["counts"], exclusive=1)]
        nodes += [node("Shape", ["input_ids"], ["length"], start=1), node("Neg", ["length"], ["start"])]
        nodes += [node("Slice", ["counts", "start", "end", "axis1"], ["position_ids"])]
    else:
        inputs["position_ids"] = ids
    if style != "no cache":
        inputs |= {f"past_key_values.0.{part}": (np.float32, ["batch", 1, "past", WIDTH]) for part in CACHE}
        outputs += [f"present.0.{part}" for part in CACHE]
    nodes += [
        node("Gather", ["words", "input_ids"], ["w"]),
        node("Gather", ["places", "position_ids"], ["at"]),
        node("Add", ["w", "at"], ["sum"]),
        node("Unsqueeze", ["sum", "axis1"], ["x"]),
        *(node("MatMul", ["x", w], [name]) for w, name in [("wq", "q"), ("wk", "new_key"), ("wv", "new_value")]),
        node("Cast", ["attention_mask"], ["real"], to=1),
        node("Log", ["real"], ["hidden"]),
        node("Unsqueeze", ["hidden", "axes12"], ["bias"]),
    ]
    results = ["present.0.key", "present.0.value", "mixed"]
    if style == "merged":
        inputs["use_cache_branch"] = (np.bool_, [1])
        branches = {}
        for branch, cached, scale in [("then", True, cached_scale), ("else", False, 0.35)]:
            declared = [declare(f"{branch}_{name}", (np.float32, None)) for name in [*CACHE, "mixed"]]
            branches[f"{branch}_branch"] = helper.make_graph(
                attention(f"{branch}_", cached, scale), branch, [], declared
            )
        nodes.append(node("If", ["use_cache_branch"], results, **branches))
    else:
        nodes += attention("a_", style != "no cache", 0.35)
        nodes += [node("Identity", [f"a_{name}"], [out]) for name, out in zip([*CACHE, "mixed"], results, strict=True)]
    nodes += [node("Add", ["x", "mixed"], ["h"]), node("Squeeze", ["h", "axis1"], ["flat"])]
    nodes.append(node("MatMul", ["flat", "head"], ["logits"]))
    head = WEIGHTS["head"] + noise * np.random.default_rng(4).standard_normal(SHAPES["head"]).astype(np.float32)
    constants = {"1": 1, "axis1": [1], "axes12": [1, 2], "end": [1 << 30]}
    return make_model(nodes, inputs, outputs, WEIGHTS | constants | {"head": head})


def plain_loop(model, prompt, forced=None):
    """The tokens that the model chooses, and its logits at each step."""
    names = {value.name for value in model.graph.input}
    cache = {f"past_key_values.0.{part}": np.zeros((1, 1, 0, WIDTH), np.float32) for part in CACHE}
    text, seen, tokens, logits = list(prompt), 0, [], []
    for step in range(LENGTH):
        feed = cache | {
            "input_ids": np.array([text[seen:]]),
            "attention_mask": np.ones((1, len(text)), np.int64),
            "position_ids": np.arange(seen, len(text))[None],
            "use_cache_branch": np.array([step > 0]),
        }
        outputs = onnxruntime_outputs(model, {name: feed[name] for name in names})
        if len(outputs) > 1:
            cache, seen = {f"past_key_values.0.{part}": outputs[f"present.0.{part}"] for part in CACHE}, len(text)
        logits.append(outputs["logits"][0, -1].astype(np.float64))
        tokens.append(int(logits[-1].argmax()))
        text.append(forced[step] if forced else tokens[-1])
    return tokens, np.array(logits)


def prompts_file(folder, form):
    if form == "lines":
        (folder / "p.jsonl").write_text("".join(json.dumps({"input_ids": prompt}) + "\n" for prompt in PROMPTS))
        return folder / "p.jsonl"
    ids = np.array([np.pad(p, (4 - len(p), 0) if form == "left" else (0, 4 - len(p))) for p in PROMPTS])
    return save_arrays(folder / "p.npz", {"input_ids": ids, "attention_mask": (ids > 0).astype(np.int64)})


def command(folder, baseline, candidate, form="lines"):
    paths = save_model(folder / "a.onnx", baseline), save_model(folder / "b.onnx", candidate)
    return "compare", *paths, "--inputs", prompts_file(folder, form), "--generate", LENGTH


@pytest.mark.parametrize(
    ("first", "second", "form"),
    [("optimum", "genai", "right"), ("merged", "merged", "left"), ("genai", "optimum", "lines"),
     ("no cache", "no cache", "lines"), ("no cache", "merged", "lines")],
)  # fmt: skip
def test_tokens_and_metrics_are_those_of_a_plain_loop(tmp_path, first, second, form):
    a, b = decoder(first), decoder(second, noise=0.08)
    run = report(*command(tmp_path, a, b, form), "--fail-on", "outputs", "--require", "same_tokens=12", status=1)
    expected, logits = zip(*(plain_loop(a, prompt) for prompt in PROMPTS), strict=True)
    own = [plain_loop(b, prompt)[0] for prompt in PROMPTS]
    forced = [plain_loop(b, prompt, tokens)[1] for prompt, tokens in zip(PROMPTS, expected, strict=True)]
    p, q = (np.log(np.exp(x) / np.exp(x).sum(-1, keepdims=True)) for x in map(np.concatenate, (logits, forced)))
    same = int(np.cumprod(np.equal(expected, own), axis=1).sum(1).min())
    generation = run["generation"]
    assert (generation["baseline"], generation["candidate"]) == (list(expected), own)
    assert generation["same_tokens"] == run["requirements"][0]["value"] == same < LENGTH
    assert generation["top1"] == pytest.approx((p.argmax(-1) == q.argmax(-1)).mean())
    assert generation["kl"] == pytest.approx((np.exp(p) * (p - q)).sum(-1).mean(), rel=1e-3)


def test_the_pooled_metrics_of_a_decoder_leave_out_padding_and_the_cache(tmp_path):
    a, b = decoder("genai"), decoder("genai", noise=0.08)
    arguments = command(tmp_path, a, b, "right")
    run = report(*arguments, "--batch", 2, "--require", "l2=1")
    feed = dict(np.load(arguments[4])) | {f"past_key_values.0.{k}": np.zeros((3, 1, 0, WIDTH), "f") for k in CACHE}
    x, y = (onnxruntime_outputs(model, feed)["logits"][feed["attention_mask"] == 1] for model in (a, b))
    l2 = pytest.approx(np.linalg.norm(x - y) / np.linalg.norm(x), rel=1e-4)
    assert [(r["output"], r["value"]) for r in run["requirements"]] == [("logits", l2)]


def test_a_fault_in_the_cached_step_alone_is_named(tmp_path):
    arguments = command(tmp_path, decoder("merged"), decoder("merged", cached_scale=0.4), "right")
    run = report(*arguments, "--require", "logits:abs=0", status=1)
    assert run["requirements"][0]["met"]  # on the prompts, the two are the same
    culprit = run["culprits"][0]
    assert "then_scaling" in [n["name"] for n in culprit["candidate"]["nodes"]]
    assert culprit["sample_label"].startswith("cached step")
    saved = tmp_path / "ids.npy"
    lockstep(*arguments, "--result", "input_ids", "--sample", culprit["sample"], "--save", saved, status=0)
    _, _, step, _, _, row, *_ = culprit["sample_label"].split()
    assert np.load(saved).tolist() == [[run["generation"]["baseline"][int(row)][int(step) - 1]]]


@pytest.mark.parametrize("options", [[], ["--require", "no-fault"]])
@pytest.mark.parametrize(("scale", "status"), [(0.35, 0), (0.4, 1)])
def test_a_cached_step_is_held_to_a_baseline_without_a_cache(tmp_path, options, scale, status):
    run = report(
        *command(tmp_path, decoder("no cache"), decoder("merged", cached_scale=scale)), *options, status=status
    )
    assert run["diagnosis"] == ["equivalent", "undecided"][status]


def test_generated_prompts_are_continued_too(tmp_path):
    path = save_model(tmp_path / "m.onnx", decoder("merged"))
    run = report("compare", path, path, "--generate", 3, "--require", "same_tokens=3", status=0)
    assert "the same 3 tokens" in run["summary"]


def test_what_cannot_be_generated_is_refused_before_any_work(tmp_path):
    arguments = command(tmp_path, decoder("optimum"), decoder("optimum"))
    assert "up to the 12" in refusal(*arguments, "--require", "same_tokens=13")
    assert "needs the option 'generate'" in refusal(*arguments[:-2], "--require", "same_tokens=1")
    relu = save_model(tmp_path / "r.onnx", make_model([node("Relu", ["x"], ["y"])], {"x": (np.float32, [2])}, ["y"]))
    assert "input_ids" in refusal("compare", relu, relu, "--generate", 1)

"""Checks against reference tensors. numpy computes the references, under names that the model does not have."""

import io

import numpy as np
import pandas as pd
import pytest
from onnx import helper

from support import lockstep, make_model, refusal, report, save_arrays, save_model

LAYERS = 5


class Network:
    """Layers of h = tanh(h @ w + b). The dump holds each layer's linear part and its activation."""

    def __init__(self, folder):
        rng = np.random.default_rng(0)
        self.folder, self.weights, self.nodes, self.dump = folder, {}, [], {}
        self.x = h = rng.standard_normal((3, 5, 16), dtype=np.float32)
        for k in range(LAYERS):
            w = self.weights[f"w{k}"] = rng.standard_normal((16, 16), dtype=np.float32) / 4
            b = self.weights[f"b{k}"] = rng.standard_normal(16, dtype=np.float32) / 4
            self.nodes += [
                helper.make_node("MatMul", [f"t{k - 1}" if k else "x", f"w{k}"], [f"m{k}"]),
                helper.make_node("Add", [f"m{k}", f"b{k}"], [f"a{k}"]),
                helper.make_node("Tanh", [f"a{k}"], [f"t{k}"]),
            ]
            self.dump[f"linear{k}"] = h @ w + b
            h = self.dump[f"act{k}"] = np.tanh(self.dump[f"linear{k}"])

    def arguments(self):
        model = make_model(self.nodes, {"x": self.x}, [f"t{LAYERS - 1}"], self.weights)
        inputs, dump = (
            save_arrays(self.folder / "in.npz", {"x": self.x}),
            save_arrays(self.folder / "dump.npz", self.dump),
        )
        return "check", save_model(self.folder / "m.onnx", model), "--inputs", inputs, "--references", dump

    def check(self, *options, status):
        return report(*self.arguments(), *options, status=status)


@pytest.fixture
def net(tmp_path):
    return Network(tmp_path)


def by_name(result, field):
    return {each["ref_name"]: each.get(field) for each in result["references"]}


def bounds(result):
    return [
        ((each["last_agreeing"] or {}).get("ref_name"), each["first_disagreeing"]["ref_name"])
        for each in result["brackets"]
    ]


def test_matches_are_all_pairs_of_one_dtype_and_shape(net):
    right = dict(net.dump)
    net.dump["holed"] = np.where(net.x > 1, np.float32("nan"), net.x)
    net.dump["wide"], net.dump["flat"] = np.float64(right["act0"]), right["act0"].ravel()
    matches = net.check(status=0)["matches"]
    results = [node.output[0] for node in net.nodes]
    assert [(m["run_index"], m["run_name"], m["ref_name"]) for m in matches] == [
        (index, name, key) for index, name in enumerate(results) for key in [*right, "holed"]
    ]
    for match in (m for m in matches if m["run_name"] == "t2" and m["ref_name"] != "act2"):
        held = np.float64(net.dump[match["ref_name"]])
        gaps = abs(right["act2"] - held)
        want = np.nanmax(gaps), np.nanmax(gaps / (abs(held) + 1e-3)), np.nansum(gaps)
        assert (match["abs"], match["rel"], match["sum"]) == pytest.approx(want, rel=1e-4)
        assert (match["n"], match["dnan"]) == ((~np.isnan(held)).sum(), np.isnan(held).sum())

    frame = pd.read_csv(io.StringIO(lockstep(*net.arguments(), "--format", "csv", status=0).stdout))
    pd.testing.assert_frame_equal(frame, pd.DataFrame(matches))


def test_best_matches_allow_for_layout_and_width(net):
    dump = net.dump
    bfloat16 = (dump["act3"].view(np.uint32) & 0xFFFF0000).view(np.float32)
    net.dump = {
        "input": net.x,
        "flat": dump["act0"].reshape(15, 16),
        "channels first": dump["linear1"].transpose(0, 2, 1),
        "half": np.float16(dump["act2"]),
        "widened": bfloat16,
        "block.4:7:O": np.float64(dump["act4"]),
    }
    result = net.check("--best-only", status=0)
    assert list(by_name(result, "run_name").values()) == ["x", "t0", "a1", "t2", "t3", "t4"]
    assert list(by_name(result, "layout").values()) == ["same", "reshaped", "transposed", "same", "same", "same"]
    assert [match["run_index"] for match in result["matches"]] == [None, 2, 4, 8, 11, 14]
    assert by_name(result, "key")["block.4:7:O"] == {"name": "block.4", "index": 7, "label": "O"}


@pytest.mark.parametrize(
    "damage", [lambda w: w * 1.02, lambda w: w * 3, np.transpose], ids=["slight", "scaled", "transposed"]
)
@pytest.mark.parametrize("layer", range(LAYERS))
def test_a_fault_is_bracketed(net, layer, damage):
    net.weights[f"w{layer}"] = damage(net.weights[f"w{layer}"])
    result = net.check("--best-only", status=1)
    assert bounds(result) == [(f"act{layer - 1}" if layer else None, f"linear{layer}")]
    assert [node["outputs"] for node in result["brackets"][0]["nodes"]] == [[f"m{layer}"], [f"a{layer}"]]
    later = 2 * (LAYERS - layer) - 1
    assert list(by_name(result, "status").values()) == ["agrees"] * 2 * layer + ["differs"] + ["inherits"] * later
    assert f"'linear{layer}'" in result["summary"]


def test_every_fault_is_bracketed_in_one_run(net):
    net.weights["w1"] = net.weights["w1"].T
    net.nodes[3 * 3 + 2].op_type = "Softsign"
    assert bounds(net.check(status=1)) == [("act0", "linear1"), ("linear3", "act3")]


def test_one_ruined_element_is_not_lost_in_the_norm(net):
    net.x = np.tile(net.x, (2000, 1, 1))
    net.dump = {"act4": np.tile(net.dump["act4"], (2000, 1, 1))}
    net.dump["act4"][7, 1, 2] += 0.1
    assert by_name(net.check(status=1), "status") == {"act4": "differs"}


def test_a_reference_that_matches_nothing(net):
    net.dump["stranger"] = np.random.default_rng(1).standard_normal(net.x.shape, dtype=np.float32)
    result = net.check(status=0)
    assert [key for key, status in by_name(result, "status").items() if status != "agrees"] == ["stranger"]
    assert "1 matches nothing ('stranger')" in result["summary"]
    del net.dump["act4"]
    net.check(status=1)


def test_references_from_other_inputs(net):
    net.x = -net.x[::-1]
    assert "same inputs" in net.check(status=1)["summary"]


def test_each_sample_has_its_references(net):
    other = save_arrays(net.folder / "other.npz", {"x": net.x * 1.05})
    assert "number of samples differs" in refusal(*net.arguments(), "--inputs", other)
    result = net.check("--inputs", other, "--references", net.folder / "dump.npz", status=1)
    assert result["sample"] == 1 and "other.npz" in result["summary"]


def residual_blocks(folder, weights, kept):
    """Checks blocks of h += tanh(h @ w) / 8 with these weights against some results of a model with the right ones."""
    rng = np.random.default_rng(0)
    x = h = rng.standard_normal((6, 16), dtype=np.float32)
    nodes, right, dump = [], {"eighth": np.float32(0.125)}, {}
    for k in range(6):
        right[f"w{k}"] = rng.standard_normal((16, 16), dtype=np.float32) / 4
        dump[f"inner{k}"] = np.tanh(h @ right[f"w{k}"])
        h = dump[f"block{k}"] = h + dump[f"inner{k}"] / 8
        nodes += [
            helper.make_node("MatMul", [f"h{k}", f"w{k}"], [f"m{k}"]),
            helper.make_node("Tanh", [f"m{k}"], [f"t{k}"]),
            helper.make_node("Mul", [f"t{k}", "eighth"], [f"s{k}"]),
            helper.make_node("Add", [f"h{k}", f"s{k}"], [f"h{k + 1}"]),
        ]
    model = make_model(
        nodes, {"h0": x}, ["h6"], right | {name: change(right[name]) for name, change in weights.items()}
    )
    inputs = save_arrays(folder / "in.npz", {"h0": x})
    references = save_arrays(folder / "dump.npz", {key: dump[key] for key in kept})
    return report(
        "check", save_model(folder / "m.onnx", model), "--inputs", inputs, "--references", references, status=1
    )


def test_a_look_alike_before_the_fault_does_not_mislead(tmp_path):
    result = residual_blocks(tmp_path, {"w3": np.negative}, ["block1", "block3", "block5"])
    assert bounds(result) == [("block1", "block3")]
    assert by_name(result, "run_name")["block3"] == "h4"


def test_a_fault_that_bypasses_a_reference_counts_once(tmp_path):
    result = residual_blocks(tmp_path, {"w1": lambda w: w * 1.5}, ["block0", "inner2", "block3", "block5"])
    assert bounds(result) == [("block0", "inner2")]


def test_a_tolerance_is_for_a_reference_or_an_output(net):
    net.dump["act1"] = net.dump["act1"] * np.float32(1.01)
    assert by_name(net.check("--tolerance", "t4=1", status=0), "status")["act1"] == "unmatched"
    assert by_name(net.check("--tolerance", "act1=0,0.02", status=0), "status")["act1"] == "agrees"
    assert "'act_1', which is not an output or a reference" in refusal(*net.arguments(), "--tolerance", "act_1=1")

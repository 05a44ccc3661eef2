"""`--require`, the default tolerance and probes."""

from xml.etree import ElementTree

import numpy as np
import pytest
from onnx import helper

from support import lockstep, make_model, refusal, report, save_arrays, save_model

X = np.random.default_rng(0).standard_normal((64, 10)).astype(np.float32)


def adder(path, offset, name="y", scale=1.0):
    nodes = [helper.make_node("Add", ["x", "offset"], ["sum"]), helper.make_node("Mul", ["sum", "scale"], [name])]
    constants = {"offset": np.float32(offset), "scale": np.float32(scale)}
    like = (np.float32, ["n", 10])
    return save_model(path, make_model(nodes, {"x": like}, {name: like}, constants))


def pair(folder, offset, **both):
    paths = adder(folder / "a.onnx", np.zeros(10), **both), adder(folder / "b.onnx", offset, **both)
    return "compare", *paths, "--inputs", save_arrays(folder / "x.npz", {"x": X})


@pytest.mark.parametrize(
    ("requirements", "met"),
    [
        (["top1=1"], [True]),
        (["y:abs=0.6", "cosine=0.9999"], [True, False]),
        (["tolerance", "failing=1", "samples=2"], [False, True, False]),
        (["no-fault", "kl=1e-9"], [False, True]),
    ],
)
def test_requirements_replace_the_tolerance(tmp_path, requirements, met):
    options = [word for text in requirements for word in ("--require", text)]
    run = report(*pair(tmp_path, np.full(10, 0.5)), "--fail-on", "outputs", *options, status=0 if all(met) else 1)
    assert [(r["requirement"], r["met"]) for r in run["requirements"]] == list(zip(requirements, met, strict=True))
    assert run["verdict"] == "different"


@pytest.mark.parametrize(("bound", "failures"), [(0.6, []), (0.4, ["verdict", "abs=0.4 (y)"])])
def test_each_requirement_is_a_case_in_junit_and_a_row_in_markdown(tmp_path, bound, failures):
    options = "--fail-on", "outputs", "--require", "top1=1", "--require", f"abs={bound}"
    files = "--report", tmp_path / "r.xml", "--report", tmp_path / "r.md"
    lockstep(*pair(tmp_path, np.full(10, 0.5)), *options, *files, status=int(bool(failures)))
    suite = ElementTree.parse(tmp_path / "r.xml").find("testsuite")
    assert [case.get("name") for case in suite] == ["verdict", "top1=1 (y)", f"abs={bound} (y)", "y"]
    assert [case.get("name") for case in suite if case.find("failure") is not None] == failures
    assert (suite.get("tests"), suite.get("failures")) == ("4", str(len(failures)))
    row = f"| abs={bound} | {'NOT MET' if failures else 'met'} | abs of 'y' is 0.5 |"
    assert row in (tmp_path / "r.md").read_text()


def test_a_fault_fails_the_run_though_every_requirement_is_met(tmp_path):
    assert report(*pair(tmp_path, np.full(10, 0.5)), "--require", "top1=1", status=1)["requirements"][0]["met"]


def test_an_output_name_may_hold_both_separators(tmp_path):
    run = report(*pair(tmp_path, np.zeros(10), name="a=b:0"), "--require", "a=b:0:l2=0", status=0)
    assert [(r["output"], r["value"]) for r in run["requirements"]] == [("a=b:0", 0)]


@pytest.mark.parametrize(
    ("text", "words"),
    [("top_1=0.9", "top1"), ("nofault", "no-fault"), ("top1=99", "between 0 and 1"), ("kl=", "not a number"),
     ("z:kl=1", "'y'")],
)  # fmt: skip
def test_a_slip_in_a_requirement_is_an_error(tmp_path, text, words):
    assert words in refusal(*pair(tmp_path, np.zeros(10)), "--require", text)


def test_a_nan_on_one_side_makes_every_metric_as_bad_as_can_be(tmp_path):
    run = report(*pair(tmp_path, [np.nan] + [0] * 9), "--require", "no-fault", status=1)
    pooled = run["outputs"][0]["pooled"]
    worst = {"abs": "Infinity", "l2": "Infinity", "cosine": -1, "top1": 0, "kl": "Infinity", "psnr": "-Infinity"}
    assert {name: pooled[name] for name in worst} == worst


def test_the_default_atol_shrinks_with_a_small_output(tmp_path):
    arguments = *pair(tmp_path, np.full(10, 0.5), scale=1e-3), "--fail-on", "outputs"
    assert report(*arguments, status=1)["outputs"][0]["atol"] == pytest.approx(1e-6 * np.abs(X).max())
    report(*arguments, "--atol", 1e-3, status=0)
    report(*arguments, "--tolerance", "y=1e-3", status=0)


def test_a_probe_on_which_the_baseline_gives_nan_is_left_out(tmp_path):
    nodes = [helper.make_node("Exp", ["x"], ["e"]), helper.make_node("Div", ["e", "e"], ["y"])]
    path = save_model(tmp_path / "m.onnx", make_model(nodes, {"x": (np.float32, ["n", 64])}, ["y"]))
    samples = report("compare", path, path, status=0)["inputs"]["samples"]
    assert [s["probe"] for s in samples] == [False, True, True, True]
    assert [s["variation"] for s in samples if s.get("left_out")] == ["large"]

"""What a model's names can do to a report: steer a terminal, reorder text, or outgrow a comment."""

import json

import numpy as np
import pytest
from onnx.helper import make_node

from faulty import chain_pair
from support import lockstep, make_model, save_model

STEERING = "\x1b\x7f\x85\x9b\u061c\u200b\u2028\u202e\u2066\ufeff\U000e0041"
NAME = f"naïve_层{STEERING}end"


@pytest.mark.parametrize("name", ["text", "rows", "json", "markdown", "junit", "csv", "html"])
def test_no_format_passes_on_a_character_that_steers(tmp_path, name):
    pair = chain_pair(tmp_path, length=3, at=2, name=NAME)
    for command in (["compare", *pair], ["trace", pair[0]]):
        printed = lockstep(*command, "--format", name, "--column-size", 200).stdout
        assert not set(STEERING) & set(printed)
        if command[0] == "compare":
            assert "层" in printed and "\\u202e" in printed
        if name == "json":
            assert json.loads(printed)["rows"][-1]["candidate"]["name"] == NAME


def test_an_error_passes_on_none_either(tmp_path):
    complaint = lockstep("trace", tmp_path / NAME, status=2).stderr
    assert "naïve_层\\x1b" in complaint and not set(STEERING) & set(complaint)


def test_wide_characters_keep_the_columns_straight(tmp_path):
    pair = chain_pair(tmp_path, length=3, at=1, name="层层")
    lines = lockstep("compare", *pair, "--format", "rows", "--column-size", 70).stdout
    assert "层层" in lines and len({line.replace("层", "xx").index("|", 8) for line in lines.splitlines()}) == 1


@pytest.mark.parametrize(("count", "stem"), [(600, "output"), (8, "@*层" * 30_000)], ids=["many", "long"])
def test_markdown_fits_a_comment_and_names_the_models(tmp_path, count, stem):
    names = [f"{stem}{i}" for i in range(count)]
    for file, slope in (("old.onnx", 0.1), ("new.onnx", 0.9)):
        nodes = [make_node("LeakyRelu", ["x"], [name], alpha=slope + i) for i, name in enumerate(names)]
        save_model(tmp_path / file, make_model(nodes, {"x": (np.float32, [16])}, names))
    comment = lockstep("compare", "old.onnx", "new.onnx", "--format", "markdown", "--verbose", cwd=tmp_path).stdout
    assert 20_000 < len(comment) <= 65_536
    assert "baseline: old.onnx; candidate: new.onnx" in comment
    assert " more.\n" in comment and "### Outputs" in comment and comment.endswith("</sub>\n")


def test_an_einsums_markdown_fits_too():
    sizes = ",".join(["1"] * 300)
    arguments = ["einsum", "ab,bc,cd->ad", "--shape", sizes, "--number", 1, "--repeat", 1, "--format", "markdown"]
    comment = lockstep(*arguments, status=0).stdout
    assert len(comment) <= 65_536 and comment.count("```") == 2

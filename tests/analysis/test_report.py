"""Each format of a report, read back by an independent parser and held against the JSON."""

import io
import json
import re
from itertools import groupby
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from onnx.helper import make_node

from faulty import HOSTILE, chain_pair
from support import MODELS, lockstep, make_model, report, save_arrays, save_model

ENDINGS = ["txt", "rows", "json", "md", "xml", "csv", "html"]


def render_all(folder, *args):
    flags = [word for ending in ENDINGS for word in ("--report", folder / f"report.{ending}")]
    lockstep(*args, "--threads", 1, *flags)
    texts = {ending: (folder / f"report.{ending}").read_text() for ending in ENDINGS}
    return texts | {"json": json.loads(texts["json"])}


def as_line(text):
    return text.replace("\x1b", "\\x1b").replace("\n", "\\x0a")


def read_csv(text):
    return pd.read_csv(io.StringIO(text))


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """The faulty node, its result and the model's output all have the hostile name."""
    folder = tmp_path_factory.mktemp("hostile")
    return render_all(folder, "compare", *chain_pair(folder, length=6, at=5, name=HOSTILE))


def test_json_rows(hostile):
    run = hostile["json"]
    assert [row["index"] for row in run["rows"]] == list(range(len(run["rows"])))
    marks = groupby(row["mark"] for row in run["rows"])
    assert run["marks"] == "".join(f"{len(list(group))}{mark}" for mark, group in marks)
    row = run["rows"][run["culprits"][0]["row"]]
    side = row["candidate"]
    assert (row["mark"], row["culprit"]) == ("~", 0)
    assert (side["kind"], side["name"], side["dtype"], side["shape"]) == ("RESULT", HOSTILE, "float32", [2, 3, 8])
    assert (side["node"]["inputs"], side["node"]["attributes"]) == (["sum_4"], {"alpha": "0.5"})


def test_text_starts_with_the_verdict_and_cannot_steer_a_terminal(hostile):
    assert hostile["txt"].splitlines()[0] == "FAILED: " + as_line(hostile["json"]["summary"])
    assert f"candidate: LeakyRelu '{as_line(HOSTILE)}'" in hostile["txt"]
    assert "\x1b" not in hostile["txt"] + hostile["rows"]
    assert len(hostile["rows"].splitlines()) == len(hostile["json"]["rows"])


def test_text_fits_a_screen_unless_verbose():
    bert = MODELS / "bert"
    args = ["compare", bert / "base.onnx", bert / "int8.onnx", "--inputs", bert / "inputs.npz", "--threads", 1]
    culprits = len(report(*args)["culprits"])
    short, full = lockstep(*args).stdout, lockstep(*args, "--verbose").stdout
    assert len(short.splitlines()) <= 40
    assert f"and {culprits - 3} more" in short
    assert full.count("     candidate: ") == culprits


def test_rows_have_the_columns_of_onnx_array_api(tmp_path):
    def model(op, name):
        return make_model([make_node(op, ["X"], [name])], {"X": (np.float32, [2, 2])}, [name])

    pair = save_model(tmp_path / "a.onnx", model("Abs", "Y")), save_model(tmp_path / "b.onnx", model("Relu", "Z"))
    inputs = save_arrays(tmp_path / "x.npz", {"X": np.float32([[-1, 4], [8, 14]])})
    lines = lockstep("compare", *pair, "--inputs", inputs, "--align", "sequence", "--format", "rows").stdout
    assert lines.splitlines()[1] == (
        "002 ~ | RESULT float32  2:2x2                BEIO Abs             Y  "
        "| RESULT float32  2:2x2                AEIO Relu            Z  | a=1 r=0.999"
    )


def test_markdown_keeps_names_as_text(hostile):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(hostile["md"])
    inlines = [token.children for token in tokens if token.type == "inline"]
    markup = [child.content for children in inlines for child in children if child.type != "text"]
    assert markup == ["<sub>", "</sub>"]
    texts = ["".join(child.content for child in children).replace("\u200b", "") for children in inlines]
    assert texts[:2] == ["Lockstep: FAILED", as_line(hostile["json"]["summary"])]
    assert texts[texts.index("RESULT_DIFFERS") - 1] == as_line(HOSTILE)
    assert "@e" not in hostile["md"]


def test_junit_fails_the_verdict_and_the_output(hostile):
    suite = ElementTree.fromstring(hostile["xml"]).find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["2", "2", "0"]
    verdict, output = suite.iter("testcase")
    assert verdict.find("failure").text == hostile["txt"].replace("\uffff", "\ufffd")
    assert output.find("failure").get("type") == "RESULT_DIFFERS"
    assert output.get("name").startswith(HOSTILE[: HOSTILE.index("\x1b")])


def test_junit_tells_a_pass_from_a_logic_failure_from_an_error(tmp_path):
    def outcomes(*args):
        suite = ElementTree.fromstring(lockstep("compare", *args, "--format", "junit").stdout)
        return [case[0].tag for case in suite.iter("testcase")]

    pair = chain_pair(tmp_path, length=2, at=1)
    assert outcomes(*pair, "--atol", 100, "--fail-on", "outputs") == ["system-out", "system-out"]
    assert outcomes(*pair, "--atol", 100) == ["failure", "system-out"]
    assert outcomes(pair[0], "absent.onnx") == ["error"]


def test_csv_has_every_row_exactly_and_no_formula(hostile):
    table, rows = read_csv(hostile["csv"]), hostile["json"]["rows"]
    assert list(table["mark"]) == [row["mark"] for row in rows]
    assert table["abs"].iloc[-1] == rows[-1]["metrics"]["abs"] > 0
    assert table["candidate_name"].iloc[-1] == "'" + HOSTILE.replace("\x1b", "\\x1b")
    assert table["candidate_shape"].iloc[-1] == "[2,3,8]"


def test_csv_of_a_check_and_an_einsum(tmp_path):
    model = save_model(
        tmp_path / "m.onnx", make_model([make_node("Neg", ["x"], ["y"])], {"x": (np.float32, [3])}, ["y"])
    )
    tensors = save_arrays(tmp_path / "y.npz", {"y": np.float32([-1, np.inf, -1])})
    check = ["check", model, "--fill", "ones", "--format", "csv"]
    matches = read_csv(lockstep(*check, "--references", tensors).stdout)
    assert list(matches) == ["run_index", "run_name", "ref_name", "abs", "rel", "sum", "n", "dnan"]
    assert matches.set_index("run_name").loc[["y"], "abs"].max() == np.inf
    assert list(read_csv(lockstep(*check, "--expected", tensors).stdout)["status"]) == ["RESULT_DIFFERS"]
    timings = read_csv(lockstep("einsum", "ab,bc", "--shape", 2, "--format", "csv").stdout)
    assert list(timings["dec"]) == ["einsum", "dec"]
    assert (timings["average"] > 0).all()


def test_html_holds_the_whole_report_and_loads_nothing(hostile):
    data = dict(re.findall(r'<script type="application/json" id="(\w+)">([^<]*)</script>', hostile["html"]))
    assert json.loads(data["report"]) | {"rows": json.loads(data["rows"])} == hostile["json"]
    assert re.findall(r'<(?:link|script|img)[^>]* (?:src|href)="([^"]*)"', hostile["html"]) == ["data:,"]


def test_every_format_reports_a_run_that_could_not_be_done(tmp_path):
    (tmp_path / "empty.onnx").touch()
    texts = render_all(tmp_path, "trace", tmp_path / "empty.onnx")
    reason = texts["json"]["error"]
    assert texts["txt"] == f"COULD NOT RUN: {reason}\n"
    assert ElementTree.fromstring(texts["xml"]).find(".//error").get("message") == reason
    assert texts["md"].startswith("## Lockstep: COULD NOT RUN")
    assert (texts["rows"], len(read_csv(texts["csv"]))) == ("", 0)

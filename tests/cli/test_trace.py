"""Traces, and what a comparison reports when a model stops midway."""

import numpy as np
from onnx import parser

from support import report, save_arrays, save_model

HEAD = '<ir_version: 9, opset_import: ["": 18, "custom_domain": 1]>'
SQUARE = np.float32([[0, 1], [2, 3]])


def test_a_function_is_one_row_unless_nested_rows_are_asked_for(tmp_path):
    model = parser.parse_model(f"""{HEAD}
        main (float[n, m] X, float[n, m] A, float[n, m] B) => (float[n, m] Y) {{
            Y1 = custom_domain.LinearRegression (X, A, B)  Y = Abs (Y1) }}
        <domain: "custom_domain", opset_import: ["": 18]>
        LinearRegression (X, A, B) => (Y) {{ XA = MatMul (X, A)  Y = Add (XA, B) }}""")
    inputs = save_arrays(tmp_path / "in.npz", dict.fromkeys("XAB", SQUARE))
    arguments = "trace", save_model(tmp_path / "model.onnx", model), "--inputs", inputs
    sides = [row["candidate"] for row in report(*arguments, status=0)["rows"]]
    assert [(side["kind"], side["summary"], side["op_type"] or None) for side in sides] == [
        *[("INPUT", "ABCD", None)] * 3,
        ("RESULT", "CEIO", "LinearRegression"),
        ("RESULT", "CEIO", "Abs"),
        ("OUTPUT", "CEIO", None),
    ]
    sides = [row["candidate"] for row in report(*arguments, "--nested", status=0)["rows"]]
    assert [(side["path"], side["op_type"]) for side in sides if side["path"]] == [("Y1", "MatMul"), ("Y1", "Add")]


def test_a_model_that_stops_keeps_its_rows_and_names_the_node(tmp_path):
    text = "{} main (float[n, m] X) => (float[k] Y) <int64[1] size = {{{}}}> {{ R = Relu (X)  Y = Reshape (R, size) }}"
    good, bad = (save_model(tmp_path / f"{n}.onnx", parser.parse_model(text.format(HEAD, n))) for n in (4, 5))
    inputs = "--inputs", save_arrays(tmp_path / "in.npz", {"X": SQUARE})
    for arguments, role in (
        (("trace", bad), "model"),
        (("compare", bad, good), "baseline"),
        (("compare", good, bad), "candidate"),
    ):
        run = report(*arguments, *inputs, status=2)
        side = "baseline" if role == "baseline" else "candidate"
        assert (run["state"], run["passed"]) == ("failed", False)
        assert f"{role} stopped: Reshape 'Y' on float32[2,2], int64[1]" in run["summary"]
        assert [row[side]["name"] for row in run["rows"] if row[side]][-1] == "R"

"""Inferred shapes against real ones on ONNX's own test models."""

from pathlib import Path

import onnx

from inference import contradicts, sides
from support import report, save_model

CASES = Path(onnx.__file__).parent / "backend" / "test" / "data"


def test_no_inferred_shape_contradicts_a_real_one(tmp_path):
    wrong, checked = [], 0
    for path in sorted(CASES.glob("*/*/model.onnx")):
        real = report("trace", path, "--inputs", path.parent / "test_data_set_0")
        if real["state"] != "done":  # test_onnx_cases.py accounts for those that cannot run
            continue
        model = onnx.load(path)
        for output in model.graph.output:  # the declaration would give the answer away
            output.ClearField("type")
        bare = save_model(tmp_path / "model.onnx", model)
        results = sides(real, "RESULT")
        for name, side in sides(report("compare", bare, bare, "--mode", "nodes", status=0), "RESULT").items():
            if contradicts(side, results[name], {}):
                wrong.append((path.parent.name, name, side["dtype"], side["shape"], results[name]["shape"]))
        checked += 1
    print(f"\n{checked} of ONNX's test models, {len(wrong)} contradictions")
    assert checked > 1800
    assert wrong == []

"""Writes the node cases that the installed onnx generates, laid out as its releases up to 1.22 shipped them.

Usage: python write_onnx_cases.py FOLDER
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases


def encode(value, declared):
    if declared.type.HasField("sequence_type"):
        return numpy_helper.from_list(value, declared.name)
    if declared.type.HasField("optional_type"):
        return numpy_helper.from_optional(value, declared.name)
    if isinstance(value, TensorProto):
        return value
    return numpy_helper.from_array(np.asarray(value), declared.name)


def write(folder, case):
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(case.model.SerializeToString())
    for number, (inputs, outputs) in enumerate(case.data_sets):
        sample = folder / f"test_data_set_{number}"
        sample.mkdir()
        for role, values in (("input", inputs), ("output", outputs)):
            for k, pair in enumerate(zip(values, getattr(case.model.graph, role), strict=False)):
                (sample / f"{role}_{k}.pb").write_bytes(encode(*pair).SerializeToString())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for case in collect_testcases():
        write(Path(sys.argv[1]) / case.name, case)

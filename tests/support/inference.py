"""Holds inferred shapes against real ones, and counts how many are known beside onnx.shape_inference.

Usage: python tests/support/inference.py MODEL...   (each with an inputs.npz beside it)
"""

import sys
from collections import Counter
from pathlib import Path

import onnx

from support import report


def sides(result, *kinds):
    found = (row["candidate"] for row in result["rows"])
    return {side["name"]: side for side in found if side["kind"] in kinds and not side.get("path")}


def tally(types):
    """`types` has (whether the dtype is known, shape), where a dimension is a number, a name or None."""
    counts = Counter()
    for typed, shape in types:
        counts["dtypes"] += typed
        counts["ranks"] += shape is not None
        counts["sizes"] += sum(isinstance(dim, int) for dim in shape or [])
        counts["shapes"] += shape is not None and None not in shape
    return counts


def onnx_type(info):
    if info is None or not info.type.HasField("tensor_type"):
        return info is not None, None
    tensor = info.type.tensor_type
    dims = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in tensor.shape.dim]
    return bool(tensor.elem_type), without_placeholders(dims) if tensor.HasField("shape") else None


def without_placeholders(shape):
    """onnx invents a name for each dimension that it does not know."""
    return shape and [None if dim == "" or str(dim).startswith("unk__") else dim for dim in shape]


def contradicts(inferred, real, symbols):
    if inferred["dtype"] not in (None, real["dtype"]):
        return True
    if inferred["shape"] is None:
        return False
    if len(inferred["shape"]) != len(real["shape"]):
        return True
    return any(
        dim is not None and size != (symbols.setdefault(dim, size) if isinstance(dim, str) else dim)
        for dim, size in zip(inferred["shape"], real["shape"], strict=True)
    )


def measure(path, inputs):
    structure = report("compare", path, path, "--mode", "nodes", status=0)
    real = sides(report("trace", path, "--inputs", inputs, status=0), "INPUT", "RESULT")
    symbols = {}  # each must stand for one size throughout
    wrong = [
        (name, side["dtype"], side["shape"], real[name]["shape"])
        for name, side in sides(structure, "INPUT", "RESULT").items()
        if contradicts(side, real[name], symbols)
    ]
    results = sides(structure, "RESULT")
    graph = onnx.shape_inference.infer_shapes(onnx.load(path, load_external_data=False), data_prop=True).graph
    infos = {info.name: info for info in [*graph.value_info, *graph.output] if info.HasField("type")}
    return {
        "results": len(results),
        "contradictions": wrong,
        "ours": tally((side["dtype"] is not None, without_placeholders(side["shape"])) for side in results.values()),
        "onnx": tally(onnx_type(infos.get(name)) for name in results),
    }


def main():
    totals = {"ours": Counter(), "onnx": Counter()}
    results = wrong = 0
    for path in map(Path, sys.argv[1:]):
        counts = measure(path, path.parent / "inputs.npz")
        results += counts["results"]
        wrong += len(counts["contradictions"])
        for who, total in totals.items():
            total.update(counts[who])
        figures = ", ".join(f"{what} {count}/{counts['onnx'][what]}" for what, count in counts["ours"].items())
        print(f"{path}: {counts['results']} results; ours/onnx: {figures}", *counts["contradictions"][:3])
    print(f"{results} results, {wrong} contradictions")
    for who, total in totals.items():
        print(who, dict(total))
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())

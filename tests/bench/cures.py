"""`lockstep fix` on each kind of conversion, and beside AutoCast and NNCF's accuracy control.

Beside the peers, each tool works on calibration.npz. Lockstep starts from the plain conversion, and is required to
reach the error that the peer reached on validation.npz. All models are then judged alike: there, and a node at a time
in onnxruntime, which would otherwise keep float16 results in float32 and fuse quantisers into kernels that saturate.
"""

import math
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import conversions
import measure

GOALS = [
    ("mobilenetv3", "qdq", "l2=0.15"),
    ("resnet18", "qop", "l2=0.05"),
    ("t5", "fp16", "l2=0.005"),
    ("smollm", "fp16", "l2=0.05"),
    ("smollm", "q4", "kl=0.1"),
]
NNCF_BOUND = 0.02
BOUND_IF_PEER_FAILS = 0.005
PRODUCTS = {"Conv", "Gemm", "MatMul"}
CARRIERS = {"Flatten", "Identity", "MaxPool", "Reshape", "Transpose"}  # their results stay on their input's grid


class NodeByNode:
    """Also counts, in `total` and `low`, what there is and how much of it has low precision."""

    def __init__(self, path):
        self.model, self.sessions = onnx.load(path), {}
        graph = self.model.graph
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.dequantised = set()
        for node in graph.node:
            if node.op_type == "DequantizeLinear" or (node.op_type in CARRIERS and node.input[0] in self.dequantised):
                self.dequantised.add(node.output[0])
        self.total, self.low = Counter(), Counter()

    def session(self, node, feeds):
        if node.output[0] not in self.sessions:
            types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in feeds.items()}
            inputs = [helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()]
            outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
            graph = helper.make_graph([node], "node", inputs, outputs)
            model = helper.make_model(graph, opset_imports=self.model.opset_import, ir_version=self.model.ir_version)
            self.sessions[node.output[0]] = conversions.session_of(model.SerializeToString())
        return self.sessions[node.output[0]]

    def count(self, node, values):
        result = values[node.output[0]]
        if node.op_type in PRODUCTS:
            a, b = (values[name] for name in node.input[:2])
            depth = b[0].size if node.op_type == "Conv" else a.shape[-1]
            amounts = {"products": 1, "multiply-adds": result.size * depth}
            self.total.update(amounts)
            if a.dtype == np.float16 or self.dequantised.issuperset(node.input[:2]):
                self.low.update(amounts)
        if result.dtype.kind == "f" and not self.dequantised and node.op_type not in ("Cast", "Constant"):
            self.total["float nodes"] += 1
            self.low["float nodes"] += result.dtype == np.float16

    def run(self, arrays):
        values = self.constants | arrays
        self.total, self.low = Counter(), Counter()
        for node in self.model.graph.node:
            feeds = {name: values[name] for name in node.input if name}
            values.update(zip(node.output, self.session(node, feeds).run(None, feeds), strict=True))
            self.count(node, values)
        result = values[self.model.graph.output[0].name]
        return result[arrays["attention_mask"] > 0] if "attention_mask" in arrays else result


def judged(path, arrays):
    model, rows = NodeByNode(path), len(next(iter(arrays.values())))
    parts = [model.run({name: array[k : k + 8] for name, array in arrays.items()}) for k in range(0, rows, 8)]
    return np.concatenate(parts).astype(np.float64), model


def cells(path, arrays, expected):
    got, model = judged(path, arrays)
    error = np.linalg.norm(got - expected) / np.linalg.norm(expected)
    low, total = model.low, model.total
    return error, {
        "L2 on validation.npz": f"{error:.3g}",
        "Products in low precision": f"{low['products']} of {total['products']}",
        "Their share of multiply-adds": f"{low['multiply-adds'] / total['multiply-adds']:.1%}",
        "Float nodes in float16": f"{low['float nodes']} of {total['float nodes']}" if total["float nodes"] else "",
        "Quantisers": sum(node.op_type == "DequantizeLinear" for node in model.model.graph.node) or "",
        "File": f"{path.stat().st_size / 1e6:.1f} MB",
    }


def autocast(python, family, folder):
    """The plain conversion, the peer's cure, and the CPU time of that."""
    cured = folder / "autocast.onnx"
    cost = measure.peer_tool(python, "autocast", family / "base.onnx", family / "calibration.npz", cured)
    return family / "fp16.onnx", cured, cost.cpu


def nncf(python, family, folder):
    """Its accuracy control begins with plain quantisation, whose time is taken off."""
    files, plain, cured = (family / "base.onnx", family / "calibration.npz"), folder / "int8.onnx", folder / "nncf.onnx"
    before = measure.peer_tool(python, "nncf_quantise", *files, plain)
    return plain, cured, measure.peer_tool(python, "nncf_accuracy_control", *files, cured, NNCF_BOUND).cpu - before.cpu


def contest(family, label, plain, cured, peer_cpu, fixed):
    arrays = dict(np.load(family / "validation.npz"))
    expected = judged(family / "base.onnx", arrays)[0]
    error, theirs = cells(cured, arrays, expected)
    requirement = f"l2={error if math.isfinite(error) else BOUND_IF_PEER_FAILS:.4g}"
    options = "--inputs", family / "calibration.npz", "--require", requirement, "--output", fixed, "--threads", 1
    ours = measure.lockstep_cpu("fix", family / "base.onnx", plain, *options, runs=1)
    print(f"{family.name}: `fix --require {requirement}` {'passed' if ours.report['passed'] else 'did not pass'}.\n")
    measure.print_table(
        {
            "Plain conversion": cells(plain, arrays, expected)[1] | {"CPU time": ""},
            label: theirs | {"CPU time": f"{peer_cpu:.3g} s"},
            "Lockstep": cells(fixed, arrays, expected)[1] | {"CPU time": f"{ours.cpu:.3g} s"},
        },
        family.name,
    )
    print()


def cures(args):
    """`fix` beside AutoCast and NNCF's accuracy control, on one thread."""
    environment = subprocess.check_output([Path(__file__).with_name("environment"), "peers-fix"], text=True)
    python = Path(environment.strip(), "bin/python")
    for name, label, peer in (
        ("t5", "AutoCast", autocast),
        ("minilm", "AutoCast", autocast),
        ("resnet18", "NNCF", nncf),
    ):
        if args.families and name not in args.families:
            continue
        with tempfile.TemporaryDirectory() as work:
            folder = (args.keep or Path(work)) / name
            folder.mkdir(parents=True, exist_ok=True)
            family = args.trained / name
            contest(family, label, *peer(python, family, folder), folder / "fixed.onnx")


def log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def as_deployed(path, arrays):
    """In one session, with onnxruntime's default optimisations."""
    session, rows = conversions.session_of(path), len(next(iter(arrays.values())))
    results = []
    for k in range(0, rows, 8):
        part = {name: array[k : k + 8] for name, array in arrays.items()}
        result = conversions.infer(session, part)
        results.append(result[part["attention_mask"] > 0] if "attention_mask" in part else result)
    return np.concatenate(results).astype(np.float64)


def goal_column(family, conversion, requirement, fixed):
    arrays, paths = conversions.rows_of(family, 200), (family / f"{conversion}.onnx", fixed)
    options = "--inputs", family / "calibration.npz", "--require", requirement, "--output", fixed, "--threads", 1
    ours = measure.lockstep_cpu("fix", family / "base.onnx", paths[0], *options, runs=1)
    expected = as_deployed(family / "base.onnx", arrays)
    results = [judged(path, arrays)[0] if conversion == "fp16" else as_deployed(path, arrays) for path in paths]
    nodes = [Counter(node.op_type for node in onnx.load(path).graph.node) for path in paths]
    logs, cost = log_softmax(expected), ours.report["cost"]

    def change(values, form=".3g"):
        return " to ".join(format(value, form) for value in values)

    return {
        "Passed": str(ours.report["passed"]),
        "L2": change(np.linalg.norm(got - expected) / np.linalg.norm(expected) for got in results),
        "KL": change((np.exp(logs) * (logs - log_softmax(got))).sum(-1).mean() for got in results),
        "Multiply-adds in low precision": change(cost["low_precision_share"].values(), ".0%"),
        **{kind: change(count[kind] for count in nodes) for kind in ("QuantizeLinear", "QLinearConv")},
        "Size": f"{cost['bytes']['after'] / cost['bytes']['before']:.2f} times",
        "CPU time": f"{ours.cpu:.3g} s",
    }


def goals(args):
    """`fix` on each kind of conversion, before and after, in onnxruntime on validation.npz."""
    with tempfile.TemporaryDirectory() as work:
        measure.print_table(
            {
                f"{name} {conversion}, {goal}": goal_column(
                    args.trained / name, conversion, goal, Path(work, "fixed.onnx")
                )
                for name, conversion, goal in GOALS
                if not args.families or name in args.families
            }
        )

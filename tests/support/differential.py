"""Differential testing: seeded single-node cases, run by us and by an oracle.

    def test_add(tmp_path):
        draw = Draw(1)
        shapes = [draw.shape() for _ in range(20)]
        check_cases(tmp_path, [Case("Add", [draw.array(s), draw.array(s)], opset=7) for s in shapes])

Cases of one opset become the unconnected nodes of one model, so that many cost about as much as one.
"""

from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
from onnx import SequenceProto, TensorProto, helper, numpy_helper

from support import evaluate, make_model, onnxruntime_outputs, report, save_arrays, save_model

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"


@dataclass
class Fixed:
    """An input that is given as an initializer, so that shape inference can read it."""

    value: np.ndarray


def ints(*values):
    return Fixed(np.array(values, np.int64))


@dataclass
class Case:
    op: str
    inputs: list  # each an array, a Fixed, or None for an omitted one
    attrs: dict = field(default_factory=dict)  # None leaves an attribute out
    opset: int = 18
    outputs: int = 1
    domain: str = ""
    domain_opset: int = 1

    def __str__(self):
        def describe(x):
            if isinstance(x, Fixed) and np.size(x.value) <= 8:
                return str(np.asarray(x.value).tolist())
            x = x.value if isinstance(x, Fixed) else x
            return "-" if x is None else f"{np.asarray(x).dtype}{list(np.shape(x))}"

        return f"{self.op}-{self.opset}({', '.join(map(describe, self.inputs))}) {self.attrs}"


class Draw:
    """Seeded random shapes, arrays and choices."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        """Both ends are included."""
        return int(self.rng.integers(low, high + 1))

    def choice(self, *options):
        return options[self.int(0, len(options) - 1)]

    def shape(self, least_rank=0, most_rank=4, empty=True):
        """With `empty`, about one shape in six has no elements."""
        dims = [self.int(1, 5) for _ in range(self.int(least_rank, most_rank))]
        if empty and dims and self.int(0, 5) == 0:
            dims[self.int(0, len(dims) - 1)] = 0
        return tuple(dims)

    def narrower(self, shape):
        """A shape that broadcasts to this one."""
        return tuple(self.choice(dim, dim, 1) for dim in shape[self.int(0, len(shape)) :])

    def axis(self, rank, negative=True):
        return self.int(-rank if negative else 0, rank - 1)

    def array(self, shape, dtype=np.float32, low=-3, high=3):
        """Integers include both ends, and are cut to the dtype's range."""
        kind = np.dtype(dtype).kind
        if kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if kind in "iu":
            limits = np.iinfo(dtype)
            return np.asarray(self.rng.integers(max(low, limits.min), min(high, limits.max), shape, dtype, True))
        return np.asarray(self.rng.uniform(low, high, shape)).astype(dtype)


def reference_outputs(model, inputs):
    """An oracle for what onnxruntime has no kernel for: the standard's own numpy implementation."""
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(model)
    return dict(zip(evaluator.output_names, evaluator.run(None, inputs), strict=True))


def output_names(number, case):
    return [f"c{number}_y{k}" for k in range(case.outputs)]


def build(numbered, symbolic=False):
    """One model of the cases, and its inputs. With `symbolic`, each input's first dimension is a symbol."""
    nodes, inputs, initializers, outputs, domains = [], {}, {}, [], {}
    for number, case in numbered:
        names = ["" if x is None else f"c{number}_x{k}" for k, x in enumerate(case.inputs)]
        for name, x in zip(names, case.inputs, strict=True):
            if isinstance(x, Fixed):
                initializers[name] = x.value
            elif x is not None:
                inputs[name] = np.asarray(x)
        label = f"{number}: {case}"
        nodes.append(helper.make_node(case.op, names, output_names(number, case), label, domain=case.domain))
        nodes[-1].attribute.extend(helper.make_attribute(*item) for item in case.attrs.items() if item[1] is not None)
        outputs += nodes[-1].output
        if case.domain:
            domains[case.domain] = case.domain_opset
    declared = {
        name: (x.dtype, [f"n{x.shape[0]}", *x.shape[1:]]) if symbolic and x.ndim else x for name, x in inputs.items()
    }
    return make_model(nodes, declared, outputs, initializers, numbered[0][1].opset, domains), inputs


def run_case(folder, case):
    """Our outputs, in order."""
    return list(evaluate(folder, *build([(0, case)])).values())


def assert_refused(folder, case, reason):
    """Running the case must give an error that names the node and the reason."""
    model, inputs = build([(0, case)])
    model.graph.node[0].name = "culprit"
    files = [save_model(folder / "model.onnx", model), "--inputs", save_arrays(folder / "inputs.npz", inputs)]
    summary = report("trace", *files, status=2)["summary"]
    assert f"{case.op} 'culprit'" in summary
    assert reason in summary


def assert_agree(got, expected, atol, rtol, label):
    expected = np.asarray(expected)
    assert got.shape == expected.shape, label
    if expected.dtype.kind in "OU":
        assert got.tolist() == expected.tolist(), label
        return
    assert got.dtype == expected.dtype, label
    if expected.dtype.kind == "f":
        rounding = 2 * float(np.finfo(expected.dtype).eps)
        got, expected = got.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(got, expected, max(rtol, rounding), max(atol, rounding), err_msg=label)
    elif atol >= 1:
        np.testing.assert_allclose(got.astype(np.int64), expected.astype(np.int64), 0, atol, err_msg=label)
    else:
        np.testing.assert_array_equal(got, expected, err_msg=label)


def inferred_results(folder, model):
    """What shape inference says of each result, by name."""
    path = save_model(folder / "inferred.onnx", model)
    rows = report("compare", path, path, "--mode", "nodes", status=0)["rows"]
    return {side["name"]: side for row in rows if (side := row["candidate"]) and side["kind"] == "RESULT"}


def assert_consistent(inferred, real, complete, label):
    """Inference may know less than execution shows, unless `complete`, but never something else."""
    shape = inferred["shape"]
    label = f"{label}: inferred {inferred['dtype']} {shape}, but it is {real.dtype} {real.shape}"
    assert not complete or shape == list(real.shape), label
    dtype = "string" if real.dtype.kind in "OU" else real.dtype.name
    assert inferred["dtype"] in ((dtype,) if complete else (dtype, None, "unknown")), label
    if shape is not None:
        assert len(shape) == real.ndim, label
        assert all(dim in (size, f"n{size}", None, "?") for dim, size in zip(shape, real.shape, strict=True)), label


def check_cases(folder, cases, atol=1e-5, rtol=1e-4, oracle=onnxruntime_outputs, shapes_known=True):
    """Hold every output's dtype, shape and values to the oracle's, and inferred shapes to the real ones.

    Integers must be equal unless `atol` is 1 or more. Turn `shapes_known` off where a shape depends on values
    that are not Fixed.
    """

    def versions(item):
        return item[1].opset, item[1].domain_opset

    assert cases
    for _, group in groupby(sorted(enumerate(cases), key=versions), versions):
        numbered = list(group)
        model, inputs = build(numbered)
        expected = oracle(model, inputs)
        got = evaluate(folder, model, {name: x.astype(str) if x.dtype == object else x for name, x in inputs.items()})
        exact = inferred_results(folder, model)
        vague = inferred_results(folder, build(numbered, symbolic=True)[0])
        for number, case in numbered:
            for name in output_names(number, case):
                assert_agree(got[name], expected[name], atol, rtol, f"{name} of {case}")
                assert_consistent(exact[name], got[name], shapes_known, f"{name} of {case}")
                assert_consistent(vague[name], got[name], False, f"{name} of {case}, with symbols")


def value_proto(value, name=""):
    """An array, a dict of floats or a list of those. The onnx package's own encoder fails on keys that are strings."""
    if isinstance(value, list):
        return helper.make_sequence(name, SequenceProto.MAP, [value_proto(item) for item in value])
    if not isinstance(value, dict):
        return numpy_helper.from_array(value, name)
    values = numpy_helper.from_list([np.array(item, np.float32) for item in value.values()])
    if all(isinstance(key, str) for key in value):
        return helper.make_map(name, TensorProto.STRING, [key.encode() for key in value], values)
    return helper.make_map(name, TensorProto.INT64, list(value), values)


def check_model(folder, model, inputs):
    """Hold a whole model's outputs to onnxruntime's. They go through protobuf, so they may be maps and sequences."""
    data = folder / "test_data_set_0"
    data.mkdir()
    for role, values in (("input", inputs), ("output", onnxruntime_outputs(model, inputs))):
        for number, (name, value) in enumerate(values.items()):
            (data / f"{role}_{number}.pb").write_bytes(value_proto(value, name).SerializeToString())
    path = save_model(folder / "model.onnx", model)
    found = report("check", path, "--inputs", data, "--expected", data, "--atol", 1e-5, "--rtol", 1e-4)
    assert found["passed"], found["summary"]
    assert len(found["outputs"]) == len(model.graph.output)

"""Seeded random einsums, and the three ways in which they are held against numpy."""

import numpy as np
import onnx
from onnx import helper

from support import evaluate, make_model, onnxruntime_outputs, report


def random_case(seed):
    """An equation and its float32 operands."""
    rng = np.random.default_rng(seed)
    letters = list(rng.choice(list("abcdxyzABZ"), rng.integers(1, 8), replace=False))
    # Sizes on both sides of the narrowest matrix that is multiplied in place.
    sizes = {letter: int(rng.choice([1, 2, 3, 3, 4, 5])) for letter in letters}
    for letter in letters[: rng.integers(3)]:
        sizes[letter] = int(rng.choice([16, 17]))
    batch = [int(size) for size in rng.integers(1, 4, rng.integers(3))] if rng.random() < 0.3 else None
    terms, shapes = [], []
    for _ in range(rng.choice([1, 2, 2, 2, 2, 3, 3, 4, 5, 12])):
        repeats = rng.random() < 0.2
        term = list(rng.choice(letters, min(rng.integers(5), 4 if repeats else len(letters)), replace=repeats))
        own = {letter: 1 if rng.random() < 0.08 else sizes[letter] for letter in term}
        shape = [own[letter] for letter in term]
        if batch is not None and rng.random() < 0.7:
            at = rng.integers(len(term) + 1)
            term.insert(at, "...")
            shape[at:at] = [1 if rng.random() < 0.2 else size for size in batch[rng.integers(len(batch) + 1) :]]
        terms.append(term)
        shapes.append(shape)
    equation = rng.choice([",", ", ", " , "]).join("".join(term) for term in terms)
    if rng.random() < 0.8:
        used = sorted({item for term in terms for item in term})
        output = [item for item in rng.permutation(used) if item == "..." or rng.random() < 0.55]
        equation += rng.choice(["->", " -> "]) + "".join(output)
    return str(equation), [rng.standard_normal(shape).astype(np.float32) for shape in shapes]


def shape_option(operands):
    return ";".join(str(operand.shape) for operand in operands)


def assert_like_numpy(got, equation, operands):
    wide = [operand.astype(np.float64) for operand in operands]
    expected = np.einsum(equation, *wide)
    assert got.shape == expected.shape and got.dtype == np.float32, equation
    bound = 1e-5 * np.einsum(equation, *map(np.abs, wide))
    assert np.all(np.abs(got - expected) <= bound + 1e-30), f"{equation} on {shape_option(operands)}"


def run_operator(folder, cases):
    """The results of one model with an Einsum node for each case."""
    nodes, inputs = [], {}
    for index, (equation, operands) in enumerate(cases):
        own = {f"x{index}_{k}": operand for k, operand in enumerate(operands)}
        nodes.append(helper.make_node("Einsum", list(own), [f"y{index}"], equation=equation))
        inputs |= own
    names = [node.output[0] for node in nodes]
    results = evaluate(folder, make_model(nodes, inputs, names), inputs)
    return [results[name] for name in names]


def check_operator(folder, seeds):
    cases = [random_case(seed) for seed in seeds]
    for case, got in zip(cases, run_operator(folder, cases), strict=True):
        assert_like_numpy(got, *case)


def run_exported(path, operands):
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert all(node.op_type != "Einsum" for node in model.graph.node)
    return onnxruntime_outputs(model, {f"X{k}": operand for k, operand in enumerate(operands)})["Y"]


def check_run_and_export(folder, seed):
    """The run holds the native plan against plain loops; its exported model is held against numpy."""
    equation, operands = random_case(seed)
    path = folder / "exported.onnx"
    options = ["--shape", shape_option(operands), "--export", path, "--opset", 13 + seed % 9]
    result = report("einsum", *options, "--number", 1, "--repeat", 1, "--", equation, status=0)
    assert result["outputs"][0]["status"] == "SUCCESS"
    assert_like_numpy(run_exported(path, operands), equation, operands)

#!/usr/bin/env python3
"""plant.py with other kinds of fault: a dropped node, a wrong permutation, shifted weights, a doubled operand."""

import numpy as np
from onnx import helper, numpy_helper

import plant


def dropped_node(node, graph, values, rng):
    """An optimiser wrongly takes the node for a no-op."""
    data = [name for name in node.input if name in values and plant.is_float(values[name])]
    result = values[node.output[0]]
    if node.op_type in plant.MOVES or len(node.output) > 1 or not data:
        return None
    if (values[data[0]].shape, values[data[0]].dtype) != (result.shape, result.dtype):
        return None
    node.CopyFrom(helper.make_node("Identity", data[:1], node.output, node.name))
    return "operator"


def wrong_permutation(node, graph, values, rng):
    """Two axes of equal size change places, which no shape check notices."""
    if node.op_type != "Transpose" or not node.attribute:
        return None
    shape, perm = values[node.output[0]].shape, list(node.attribute[0].ints)
    pairs = [(i, j) for j in range(len(shape)) for i in range(j) if shape[i] == shape[j] > 1]
    if not pairs:
        return None
    i, j = rng.choice(pairs)
    perm[i], perm[j] = perm[j], perm[i]
    plant.set_attribute(node, "perm", perm)
    return "attribute"


def shifted_weight(node, graph, values, rng):
    """A weight is read one element off along an axis, as from a wrong offset."""
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    slots = [k for k, name in enumerate(node.input) if plant.is_float(stored.get(name)) and stored[name].size > 1]
    if not slots:
        return None
    slot = rng.choice(slots)
    weight = stored[node.input[slot]]
    node.input[slot] = f"{node.output[0]}.shifted"
    graph.initializer.append(numpy_helper.from_array(np.roll(weight, 1, rng.randrange(weight.ndim)), node.input[slot]))
    return "weight"


def doubled_operand(node, graph, values, rng):
    """Both operands are the same result, as when two results are wrongly merged."""
    if len(node.input) != 2 or node.input[0] == node.input[1] or not all(name in values for name in node.input):
        return None
    first, second = (values[name] for name in node.input)
    if not plant.is_float(first) or (first.shape, first.dtype) != (second.shape, second.dtype):
        return None
    node.input[0] = node.input[1] = rng.choice(node.input)
    return "wiring"


MUTATIONS = [dropped_node, wrong_permutation, shifted_weight, doubled_operand]

if __name__ == "__main__":
    plant.main(MUTATIONS)

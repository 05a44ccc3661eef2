"""Products at every size of block and edge, since each has a kernel of its own."""

import itertools

import numpy as np
import pytest
from onnx.helper import make_node

from support import evaluate, make_model

ROWS = [*range(1, 8), 13]
COLUMNS = [1, 8, 9, 16, 17, 32, 40, 48, 63, 64, 65, 128, 150]


@pytest.mark.parametrize("depth", [1, 7, 401])
@pytest.mark.parametrize("op, a_type, b_type", [("MatMul", "f4", "f4"), ("MatMulInteger", "u1", "i1")])
def test_every_block_is_exact_on_small_integers(tmp_path, op, a_type, b_type, depth):
    random = np.random.default_rng(depth)
    left = {f"a{m}": random.integers(0, 256, (m, depth)).astype(a_type) for m in ROWS}
    right = {f"b{n}": random.integers(-128, 128, (depth, n)).astype(b_type) for n in COLUMNS}
    pairs = list(itertools.product(left, right))
    model = make_model([make_node(op, [a, b], [a + b]) for a, b in pairs], left, [a + b for a, b in pairs], right)
    results = evaluate(tmp_path, model, left)
    for a, b in pairs:
        np.testing.assert_array_equal(results[a + b], left[a].astype(np.int64) @ right[b].astype(np.int64), a + b)

"""Operators whose weights take a few bits each, against onnxruntime."""

import ml_dtypes
import numpy as np
import pytest

from differential import MICROSOFT, Case, Draw, Fixed, check_cases, run_case
from nn_cases import codes, maybe, normal, scales


def matmul_nbits(draw):
    n, k = draw.choice(draw.int(1, 5), draw.int(6, 40), 275), draw.choice(64, 576, draw.int(1, 300))
    bits, block = draw.choice(2, 4, 4, 8), draw.choice(16, 32, 32, 64, 128, 256)
    blocks = -(-k // block)
    zeros = [None, Fixed(codes(draw, np.uint8, n, -(-blocks * bits // 8)))]
    zeros += [normal(draw, n, blocks) + 8] if bits == 4 else []
    a = normal(draw, *draw.choice((1,), (2, 3), (1, 2), (37,), (131,)), k)
    weights = codes(draw, np.uint8, n, blocks, block * bits // 8)
    zero, groups = draw.choice(*zeros), None
    if bits == 4 and k % block == 0 and zero is not zeros[1]:  # with g_idx, onnxruntime ignores packed zero points
        groups = maybe(draw, draw.array((k,), np.int32, 0, blocks - 1))
    inputs = [a, Fixed(weights), Fixed(scales(draw, n, blocks, size=2.0**-bits)), zero, groups]
    attrs = {"N": n, "K": k, "bits": bits, "block_size": block, "accuracy_level": draw.choice(None, 1, 2, 3, 4, 4, 4)}
    return Case("MatMulNBits", [*inputs, maybe(draw, normal(draw, n))], attrs, domain=MICROSOFT)


def matmul_bnb4(draw):
    n, k, block = draw.choice(draw.int(1, 9), 270), draw.choice(64, draw.int(1, 300)), draw.choice(16, 32, 64, 256)
    inputs = [normal(draw, 2, draw.int(1, 9), k), codes(draw, np.uint8, -(-n * k // 2))]
    attrs = {"N": n, "K": k, "block_size": block, "quant_type": draw.int(0, 1), "training_mode": maybe(draw, 1)}
    return Case("MatMulBnb4", [*inputs, scales(draw, -(-n * k // block), size=1)], attrs, domain=MICROSOFT)


def gather_block_quantized(draw):
    dtype = draw.choice(np.uint8, ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float8_e4m3fn)
    rank, block, bits = draw.int(2, 3), draw.choice(16, 32), draw.choice(2, 4, 8) if dtype == np.uint8 else 4
    gather_axis, axis = (0, -1) if dtype == np.uint8 else (draw.axis(rank), draw.axis(rank))
    shape = [draw.int(1, 5) for _ in range(rank)]
    shape[axis] = draw.int(1, 40)
    blocked = list(shape)
    blocked[axis] = -(-shape[axis] * (8 // bits if dtype == np.uint8 else 1) // block)
    if dtype == np.uint8:
        data = codes(draw, dtype, *shape)
        zeros = codes(draw, dtype, *blocked[:-1], -(-blocked[-1] * bits // 8))
    elif dtype == ml_dtypes.float8_e4m3fn:
        data, zeros = normal(draw, *shape, dtype=dtype), None
        blocked = [size if at == axis % rank else draw.choice(size, 1) for at, size in enumerate(blocked)]
        if draw.int(0, 1):
            block, blocked[axis] = 0, 1
    else:
        data, zeros = (codes(draw, np.int8, *dims).astype(dtype) for dims in (shape, blocked))
    length = shape[gather_axis]
    indices = draw.array(draw.shape(0, 2), draw.choice(np.int32, np.int64), -length - 1, length)
    steps = scales(draw, *blocked).astype(draw.choice(np.float32, np.float16))
    inputs = [Fixed(data), indices, steps, None if zeros is None else maybe(draw, Fixed(zeros))]
    attrs = {"bits": bits, "block_size": block, "gather_axis": gather_axis, "quantize_axis": axis}
    return Case("GatherBlockQuantized", inputs, attrs, opset=21, domain=MICROSOFT)


@pytest.mark.parametrize("generator", [matmul_nbits, matmul_bnb4, gather_block_quantized])
def test_agrees_with_onnxruntime(tmp_path, generator):
    draw = Draw(1)
    check_cases(tmp_path, [generator(draw) for _ in range(120)], atol=2e-4, rtol=1e-4)


def test_bnb4_without_transposing(tmp_path):
    """onnxruntime's CPU kernel transposes whatever transB says, so the oracle is the transposed product."""
    draw = Draw(2)
    weights, a = [codes(draw, np.uint8, 40), scales(draw, 5)], normal(draw, 3, 4)
    attrs = {"N": 4, "K": 20, "block_size": 16, "quant_type": 1}
    (matrix,) = run_case(
        tmp_path, Case("MatMulBnb4", [np.eye(20, dtype=np.float32), *weights], attrs, domain=MICROSOFT)
    )
    (y,) = run_case(tmp_path, Case("MatMulBnb4", [a, *weights], {**attrs, "transB": 0}, domain=MICROSOFT))
    np.testing.assert_allclose(y, a @ matrix.T, atol=1e-6)


def test_empty_weights_leave_the_bias(tmp_path):
    draw = Draw(3)
    inputs = [normal(draw, 2, 32), Fixed(codes(draw, np.uint8, 0, 1, 16)), scales(draw, 0), None, None, normal(draw, 3)]
    check_cases(tmp_path, [Case("MatMulNBits", inputs, {"N": 3, "K": 32, "block_size": 32}, domain=MICROSOFT)])

"""The rarer attributes and optional inputs: each changes the result as in onnxruntime, or is refused by name."""

from dataclasses import replace

import numpy as np
import pytest

import nn_cases
from differential import MICROSOFT, Case, Draw, Fixed, assert_refused, build, check_cases, ints, run_case
from nn_cases import codes, maybe, normal, scales
from support import declare, onnxruntime_outputs


def changed(case, inputs=None, outputs=None, **attrs):
    """`inputs` maps places to new values."""
    given = dict(enumerate(case.inputs)) | (inputs or {})
    listed = [given.get(k) for k in range(max(given) + 1)]
    return replace(case, inputs=listed, attrs=case.attrs | attrs, outputs=outputs or case.outputs)


def outputs_of(case):
    """An oracle that runs another case, which must mean the same."""
    return lambda *_: onnxruntime_outputs(*build([(0, case)]))


def grouped(draw, batch, length, past, keys=None):
    keys, total = length if keys is None else keys, past + (length if keys is None else keys)
    inputs = [normal(draw, batch, length, 64), normal(draw, batch, keys, 32), normal(draw, batch, keys, 32)]
    inputs += [normal(draw, batch, 2, past, 16) if past else None for _ in range(2)]
    inputs += [np.full(batch, total - 1, np.int32), Fixed(np.int32(total)), normal(draw, 16, 8), normal(draw, 16, 8)]
    attrs = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    return Case("GroupQueryAttention", inputs, attrs, domain=MICROSOFT, outputs=3)


def shared_cache(draw):
    past = draw.int(2, 5)
    return changed(grouped(draw, 1, draw.choice(1, past), past, keys=0), local_window_size=maybe(draw, 2))


def positions_of_a_first_prompt(draw):
    return changed(grouped(draw, 2, 4, 0), {9: draw.array((2, 4), np.int64, 0, 8)})


def grouped_scores(draw):
    case = grouped(draw, 1, draw.int(1, 3), draw.choice(0, 2))
    return changed(case, outputs=4, qk_output=draw.int(1, 2), causal=0, softcap=maybe(draw, 2.0))


def static_cache(draw):
    queries = draw.int(1, 3)
    inputs = [normal(draw, 2, 2, length, 4) for length in (queries, 6, 6)] + [None] * 3
    return Case("Attention", [*inputs, draw.array((2,), np.int64, queries, 6)], {"is_causal": draw.int(0, 1)}, opset=24)


def wide_rotary_caches(draw):
    inputs = [normal(draw, 2, 3, 16), draw.array((2, 3), np.int64, 0, 7), normal(draw, 8, 4), normal(draw, 8, 4)]
    attrs = {"num_heads": 2, "rotary_embedding_dim": draw.choice(2, 4), "interleaved": draw.int(0, 1)}
    return Case("RotaryEmbedding", inputs, attrs | {"scale": maybe(draw, 2.0)}, domain=MICROSOFT)


def mild_masks(draw):
    name = draw.choice("fused_attention", "quantised_attention", "multi_head_attention")
    return changed(nn_cases.GENERATORS[name](draw), mask_filter_value=-1.5, unidirectional=0)


def signal_of_rank_two(draw):
    inputs = [normal(draw, 2, 50), Fixed(np.int64(draw.int(1, 7))), normal(draw, 16), Fixed(np.int64(16))]
    return Case("STFT", inputs, {"onesided": draw.int(0, 1)}, opset=17)


def ties_of_qlinear_add(draw):
    dtype, inputs = draw.choice(np.uint8, np.int8), []
    for scale in (0.25, draw.choice(0.25, 0.75)):
        inputs += [codes(draw, dtype, 64), np.float32(scale), codes(draw, dtype)]
    return Case("QLinearAdd", [*inputs, np.float32(0.5), codes(draw, dtype)], domain=MICROSOFT)


def fused_sums(draw):
    x, w = normal(draw, 1, 3, 5, 5), normal(draw, 4, 3, 3, 3)
    conv = Case("FusedConv", [x, w, maybe(draw, normal(draw, 4)), normal(draw, 1, 4, 3, 3)], domain=MICROSOFT)
    gemm = Case("FusedGemm", [x[0, 0], x[0, 1], normal(draw, 5)], {"beta": 0.5}, domain=MICROSOFT)
    return changed(draw.choice(conv, gemm), activation="Relu")


def pools_that_round_up(draw):
    attrs, x = {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}, codes(draw, np.uint8, 1, 6, 6, 5)
    same = [np.float32(1), np.uint8(0)] * 2
    average = Case("QLinearAveragePool", [x // 6 * 6, *same], attrs | {"kernel_shape": [3, 1]}, domain=MICROSOFT)
    return draw.choice(Case("NhwcMaxPool", [x], attrs, domain=MICROSOFT), average)


def distances(draw):
    inputs = [normal(draw, draw.int(1, 4), 5) for _ in range(2)]
    return Case("CDist", inputs, {"metric": draw.choice("euclidean", "sqeuclidean")}, domain=MICROSOFT)


def skip_statistics(draw):
    inputs = [normal(draw, 2, 3, 8), normal(draw, 2, 3, 8), normal(draw, 8), normal(draw, 8)]
    return Case(draw.choice("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), inputs, {}, 18, 4, MICROSOFT)


def unpooling_to_a_shape(draw):
    x, indices = normal(draw, 1, 2, 2, 2), draw.rng.permutation(50)[:8].reshape(1, 2, 2, 2)
    return Case("MaxUnpool", [x, indices, ints(1, 2, 5, 5)], {"kernel_shape": [2, 2], "strides": [2, 2]})


def aligned_corners_with_scales(draw):
    inputs = [normal(draw, 1, 2, 7, 6), None, Fixed(np.float32([1, 1, *scales(draw, 2, size=1) + 0.3]))]
    attrs = {"mode": draw.choice("linear", "cubic"), "coordinate_transformation_mode": "align_corners"}
    return Case("Resize", inputs, attrs)


GENERATORS = [
    shared_cache,
    positions_of_a_first_prompt,
    grouped_scores,
    static_cache,
    wide_rotary_caches,
    mild_masks,
    signal_of_rank_two,
    ties_of_qlinear_add,
    fused_sums,
    pools_that_round_up,
    distances,
    skip_statistics,
    unpooling_to_a_shape,
    aligned_corners_with_scales,
]


@pytest.mark.parametrize("generator", GENERATORS)
def test_agrees_with_onnxruntime(tmp_path, generator):
    draw = Draw(1)
    check_cases(tmp_path, [generator(draw) for _ in range(16)], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("epsilons", [{}, {"qk": 0.5}, {"q": 0.1, "qk": 0.5}, {"k": 0.2}])
def test_heads_are_normalised_before_they_rotate(tmp_path, epsilons):
    """The CPU provider lacks these inputs, so it gets the query and key as numpy normalises them."""
    draw = Draw(4)
    plain, weights, normalised = grouped(draw, 1, 3, 2), [normal(draw, 16), normal(draw, 16)], {}
    for k, name in enumerate("qk"):
        x = plain.inputs[k].reshape(1, 3, -1, 16)
        root = np.sqrt((x * x).mean(-1, keepdims=True) + epsilons.get(name, epsilons.get("qk", 1e-6)))
        normalised[k] = (x / root * weights[k]).reshape(1, 3, -1)
    attrs = {f"{name}_norm_epsilon": value for name, value in epsilons.items()}
    fused = changed(plain, dict(enumerate(weights, 14)), **attrs)
    check_cases(tmp_path, [fused], 1e-4, oracle=outputs_of(changed(plain, normalised)))


@pytest.mark.parametrize("fresh", [(1, 3), (2, 0)])
def test_padded_queries_are_left_out_of_the_cache(tmp_path, fresh):
    """What a padded query gives is unspecified."""
    case = changed(grouped(Draw(6), 2, 3, 2), {5: np.int32(fresh) + 1, 16: np.int32(fresh)})
    (y, *caches), (expected, *expected_caches) = run_case(tmp_path, case), outputs_of(case)().values()
    real = np.arange(3) < np.array(fresh)[:, None]
    np.testing.assert_allclose(y[real], expected[real], 1e-4, 1e-4)
    np.testing.assert_allclose(caches, expected_caches, 1e-4, 1e-4)


def test_a_quantised_lstm_stops_at_each_length(tmp_path):
    """onnxruntime quantises other rows together than we do, so they agree only to 8 bits."""
    draw = Draw(7)
    cases = [nn_cases.dynamic_quantize_lstm(draw) for _ in range(30)]
    lengths = [draw.array(case.inputs[0].shape[1], np.int32, 1, len(case.inputs[0])) for case in cases]
    check_cases(tmp_path, [changed(case, {4: each}) for case, each in zip(cases, lengths, strict=True)], atol=0.03)


def test_multi_head_attention_gives_its_scores(tmp_path):
    def with_type(model, inputs):
        model.graph.output[3].CopyFrom(declare("c0_y3", (np.float32, None)))
        return onnxruntime_outputs(model, inputs)

    draw = Draw(5)
    inputs = [normal(draw, 2, 3, 8) for _ in range(3)] + [None, None, normal(draw, 2, 2, 3, 5)]
    inputs += [normal(draw, 2, 2, 2, 4) for _ in range(2)]
    check_cases(tmp_path, [Case("MultiHeadAttention", inputs, {"num_heads": 2}, 18, 4, MICROSOFT)], oracle=with_type)


@pytest.mark.parametrize(("left", "right"), [(0, -1), (2, 0), (-1, 1), (1, 2)])
def test_a_window_is_a_mask(tmp_path, left, right):
    draw = Draw(2)
    q, k, v, past_k, past_v = (normal(draw, 1, 2, length, 4) for length in (4, 4, 4, 3, 3))
    ahead = np.arange(7) - np.arange(3, 7)[:, None]
    mask = ((left < 0) | (ahead >= -left)) & ((right < 0) | (ahead <= right))
    masked = Case("Attention", [q, k, v, mask, past_k, past_v], opset=24, outputs=3)
    windowed = replace(changed(masked, {3: None}, left_window_size=left, right_window_size=right), opset=28)
    check_cases(tmp_path, [windowed], oracle=outputs_of(masked))


@pytest.mark.parametrize(
    ("generator", "inputs", "attrs", "name"),
    [
        ("group_query_attention", {}, {"sliding_window_cache": 1}, "sliding_window_cache"),
        ("group_query_attention", {}, {"kv_cache_bit_width": 8}, "kv_cache_bit_width"),
        ("group_query_attention", {}, {"v_quant_type": "PER_TENSOR"}, "v_quant_type"),
        ("group_query_attention", {12: np.float32([1])}, {}, "k_scale"),
        ("fused_attention", {}, {"past_present_share_buffer": 1}, "past_present_share_buffer"),
        ("quantised_attention", {}, {"do_rotary": 1}, "do_rotary"),
        ("multi_head_attention", {8: np.int32([1])}, {}, "past_sequence_length"),
        ("multi_head_attention", {9: np.int32([[[0]]])}, {}, "cache_indirection"),
    ],
)
def test_what_is_not_supported_is_named(tmp_path, generator, inputs, attrs, name):
    assert_refused(tmp_path, changed(nn_cases.GENERATORS[generator](Draw(3)), inputs, **attrs), name)

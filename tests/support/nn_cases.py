"""Random cases of products, convolutions, pools, samplers, recurrent cells and attention.

Each generator draws one case that onnxruntime can run.
"""

import numpy as np

from differential import MICROSOFT, Case, Fixed, ints

GENERATORS = {}


def generator(function):
    GENERATORS[function.__name__] = function
    return function


def numbers(draw, low, high, count):
    return [draw.int(low, high) for _ in range(count)]


def normal(draw, *shape, dtype=np.float32):
    return draw.rng.standard_normal(shape).astype(dtype)


def maybe(draw, value):
    return value if draw.int(0, 1) else None


def codes(draw, dtype, *shape, weights=False):
    """Signed weights keep to 7 bits, since onnxruntime's AVX2 kernels saturate beyond them."""
    low, high = (-64, 63) if weights and dtype == np.int8 else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(draw.rng.integers(low, high + 1, shape), dtype)


def scales(draw, *shape, size=0.02):
    return np.asarray(draw.rng.uniform(0.5, 1.5, shape) * size, np.float32)


def byte_types(draw):
    return draw.choice((np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8))


def window(draw, rank, dilate=True):
    """Attributes of a sliding window, and spatial sizes that hold it."""
    kernel = numbers(draw, 1, 3, rank)
    attrs = {"kernel_shape": kernel, "strides": maybe(draw, numbers(draw, 1, 3, rank))}
    dilations = [1] * rank
    if draw.int(0, 2):
        attrs["pads"] = maybe(draw, [draw.int(0, k - 1) for k in kernel * 2])
        if dilate:
            dilations = attrs["dilations"] = numbers(draw, 1, 2, rank)
    else:
        attrs["auto_pad"] = draw.choice("SAME_UPPER", "SAME_LOWER", "VALID")
        # onnxruntime crops where a stride beyond the kernel makes SAME padding negative.
        attrs["strides"] = [draw.int(1, k) for k in kernel]
    return attrs, [(k - 1) * d + draw.int(1, 7) for k, d in zip(kernel, dilations, strict=True)]


def convolution(draw, rank=None):
    """Attributes, and the shapes of the input and the weights."""
    attrs, sizes = window(draw, rank or draw.int(1, 3))
    group, channels, filters = numbers(draw, 1, 3, 3)
    weights = [group * filters, channels, *attrs["kernel_shape"]]
    attrs |= {"group": group, "kernel_shape": maybe(draw, attrs["kernel_shape"])}
    return attrs, [draw.int(1, 2), group * channels, *sizes], weights


def matmul_shapes(draw):
    m, n, k = numbers(draw, 1, 6, 3)
    batch = numbers(draw, 1, 3, draw.int(0, 2))
    a, b = ([draw.choice(1, d, d) for d in batch[draw.int(0, len(batch)) :]] for _ in range(2))
    return [*a, m, k], [*b, k, n]


@generator
def matmul(draw):
    a, b = matmul_shapes(draw)
    if draw.int(0, 5) == 0:
        a[-1] = b[-2] = 0
    a, b = draw.choice(a, a, a[-1:]), draw.choice(b, b, b[-2:-1])
    dtype = draw.choice(np.float32, np.float64, np.int32, np.int64)
    return Case("MatMul", [(normal(draw, *shape) * 4).astype(dtype) for shape in (a, b)], opset=draw.choice(9, 13))


def gemm_parts(draw):
    m, n, k = numbers(draw, 1, 6, 3)
    attrs = {"transA": draw.int(0, 1), "transB": draw.int(0, 1), "alpha": maybe(draw, 0.5)}
    a, b = (k, m) if attrs["transA"] else (m, k), (n, k) if attrs["transB"] else (k, n)
    return attrs, a, b, draw.choice((), (n,), (1, n), (m, 1), (m, n)), n


@generator
def gemm(draw):
    attrs, *shapes, _ = gemm_parts(draw)
    dtype, opset = draw.choice(np.float32, np.float64), draw.choice(7, 9, 11, 13)
    inputs = [normal(draw, *shape, dtype=dtype) for shape in shapes[: 3 if opset < 11 else draw.int(2, 3)]]
    return Case("Gemm", inputs, attrs | {"beta": draw.choice(None, 0.0, -2.0)}, opset=opset)


@generator
def fused_gemm(draw):
    attrs, *shapes, _ = gemm_parts(draw)
    attrs |= draw.choice(
        {"activation": draw.choice("Relu", "Tanh", "Sigmoid", "Softplus")},
        {"activation": "LeakyRelu", "activation_alpha": 0.3},
        {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.4},
        {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 1.2},
    )
    return Case("FusedGemm", [normal(draw, *shape) for shape in shapes], attrs, domain=MICROSOFT)


@generator
def fused_matmul(draw):
    m, n, k = numbers(draw, 1, 5, 3)
    batch, attrs, inputs = numbers(draw, 1, 3, draw.int(1, 2)), {"alpha": maybe(draw, 0.25)}, []
    for side, matrix in (("A", (m, k)), ("B", (k, n))):
        attrs[f"trans{side}"], attrs[f"transBatch{side}"] = numbers(draw, 0, 1, 2)
        rows, columns = matrix[::-1] if attrs[f"trans{side}"] else matrix
        inputs.append(normal(draw, *([rows, *batch] if attrs[f"transBatch{side}"] else [*batch, rows]), columns))
    return Case("FusedMatMul", inputs, attrs, domain=MICROSOFT)


@generator
def conv(draw):
    attrs, x, w = convolution(draw)
    inputs = [normal(draw, *x), normal(draw, *w), maybe(draw, normal(draw, w[0]))]
    return Case("Conv", inputs, attrs, opset=draw.choice(7, 11, 22))


@generator
def fused_conv(draw):
    attrs, x, w = convolution(draw, 2)
    name, parameters = draw.choice(
        ("Relu", None), ("Tanh", None), ("LeakyRelu", [0.2]), ("Clip", [-0.5, 1.0]), ("HardSigmoid", [0.1, 0.6])
    )
    attrs |= {"activation": name, "activation_params": parameters}
    return Case("FusedConv", [normal(draw, *x), normal(draw, *w), normal(draw, w[0])], attrs, domain=MICROSOFT)


@generator
def conv_transpose(draw):
    attrs, x, w = convolution(draw)
    w[:2] = x[1], draw.int(1, 3)
    x[2:] = [size + 2 for size in x[2:]]
    strides = attrs["strides"] or [1] * len(x[2:])
    if "auto_pad" not in attrs and draw.int(0, 2) == 0:
        spans = [(k - 1) * d + 1 for k, d in zip(w[2:], attrs["dilations"], strict=True)]
        full = [(size - 1) * s + span for size, s, span in zip(x[2:], strides, spans, strict=True)]
        attrs |= {"pads": None, "output_shape": [size - draw.int(0, 2) for size in full]}
    elif "auto_pad" not in attrs:
        attrs["output_padding"] = maybe(draw, [draw.int(0, s - 1) for s in strides])
    inputs = [normal(draw, *x), normal(draw, *w), maybe(draw, normal(draw, w[1] * attrs["group"]))]
    return Case("ConvTranspose", inputs, attrs, opset=draw.choice(11, 22))


def placed_window(draw, rank):
    """A window with every list given, its input's sizes and its output's."""
    kernel, strides, dilations = (numbers(draw, 1, top, rank) for top in (3, 2, 2))
    pads = numbers(draw, 0, 1, 2 * rank)
    spans = (np.array(kernel) - 1) * dilations + 1
    sizes = spans + numbers(draw, 0, 4, rank)
    outputs = (sizes + pads[:rank] + pads[rank:] - spans) // strides + 1
    return {"strides": strides, "dilations": dilations, "pads": pads}, kernel, sizes, outputs


@generator
def col2im(draw, rank=2):
    attrs, kernel, sizes, outputs = placed_window(draw, rank)
    x = normal(draw, 2, draw.int(1, 3) * np.prod(kernel), np.prod(outputs))
    return Case("Col2Im", [x, ints(*sizes), ints(*kernel)], attrs, opset=18)


@generator
def deform_conv(draw):
    attrs, kernel, sizes, outputs = placed_window(draw, 2)
    group, offset_group = numbers(draw, 1, 2, 2)
    taps = offset_group * np.prod(kernel)
    inputs = [normal(draw, 2, 4, *sizes), normal(draw, 6, 4 // group, *kernel), normal(draw, 2, 2 * taps, *outputs)]
    inputs += [maybe(draw, normal(draw, 6)), maybe(draw, normal(draw, 2, taps, *outputs))]
    return Case("DeformConv", inputs, attrs | {"group": group, "offset_group": offset_group}, opset=22)


def pooling(draw, dilate, ceil):
    attrs, sizes = window(draw, draw.int(1, 3), dilate)
    if ceil and "auto_pad" not in attrs:
        attrs["ceil_mode"] = draw.int(0, 1)
    if max(attrs.get("dilations", [1])) > 1:
        attrs["pads"] = None  # else a window may hold nothing but padding, which is undefined
    return attrs, [draw.int(1, 2), draw.int(1, 3), *sizes]


@generator
def max_pool(draw):
    opset = draw.choice(7, 8, 10, 12, 22)
    attrs, shape = pooling(draw, opset >= 10, opset >= 10)
    dtype = draw.choice(np.float32, np.float64, np.int8) if opset >= 12 else np.float32
    outputs = draw.int(1, 2) if opset >= 8 else 1
    attrs["storage_order"] = draw.int(0, 1) if outputs == 2 else None
    return Case("MaxPool", [(normal(draw, *shape) * 20).astype(dtype)], attrs, opset=opset, outputs=outputs)


@generator
def nhwc_max_pool(draw):
    attrs, (batch, channels, *sizes) = pooling(draw, True, False)
    x = codes(draw, draw.choice(np.uint8, np.int8), batch, *sizes, channels)
    return Case("NhwcMaxPool", [x], attrs, domain=MICROSOFT)


@generator
def average_pool(draw):
    opset = draw.choice(7, 10, 11, 19, 22)
    attrs, shape = pooling(draw, opset >= 19, opset >= 19)
    return Case("AveragePool", [normal(draw, *shape)], attrs | {"count_include_pad": draw.int(0, 1)}, opset=opset)


@generator
def lp_pool(draw):
    opset = draw.choice(7, 11, 18, 22)
    attrs, shape = pooling(draw, opset >= 18, opset >= 18)
    return Case("LpPool", [normal(draw, *shape)], attrs | {"p": maybe(draw, draw.int(1, 3))}, opset=opset)


@generator
def global_pool(draw):
    op, attrs = draw.choice(("GlobalAveragePool", {}), ("GlobalMaxPool", {}), ("GlobalLpPool", {"p": draw.int(1, 3)}))
    return Case(op, [normal(draw, *numbers(draw, 1, 4, draw.int(3, 5)))], attrs, opset=13)


@generator
def max_unpool(draw):
    rank = draw.int(1, 3)
    x, kernel = normal(draw, 1, 2, *numbers(draw, 1, 3, rank)), numbers(draw, 1, 3, rank)
    indices = draw.rng.permutation(x.size * np.prod(kernel))[: x.size].reshape(x.shape)
    return Case("MaxUnpool", [x, indices], {"kernel_shape": kernel, "strides": kernel}, opset=draw.choice(9, 11, 22))


def regions(draw):
    corners = draw.rng.uniform(-2, 6, (3, 2))
    boxes = np.hstack([corners, corners + draw.rng.uniform(0, 7, (3, 2))]).astype(np.float32)
    return normal(draw, 2, 2, 7, 9), boxes, draw.rng.integers(0, 2, 3), {"spatial_scale": draw.choice(None, 0.5, 1.25)}


@generator
def roi_align(draw):
    *inputs, attrs = regions(draw)
    opset = draw.choice(10, 16)
    attrs |= {"mode": draw.choice("avg", "max"), "sampling_ratio": draw.int(0, 2)}
    attrs |= {"output_height": draw.int(1, 3), "output_width": draw.int(1, 3)}
    if opset >= 16:
        attrs["coordinate_transformation_mode"] = maybe(draw, "output_half_pixel")
    return Case("RoiAlign", inputs, attrs, opset=opset)


@generator
def max_roi_pool(draw):
    x, boxes, images, attrs = regions(draw)
    rois = np.column_stack([images, boxes]).astype(np.float32)
    return Case("MaxRoiPool", [x, rois], attrs | {"pooled_shape": numbers(draw, 1, 3, 2)}, opset=13)


@generator
def upsample(draw):
    x = normal(draw, 1, 2, *numbers(draw, 1, 5, 2))
    op, opset = draw.choice(("Upsample", 7), ("Upsample", 9), ("Resize", 10))
    factors = [1.0, 1.0] + [draw.choice(1.0, 1.5, 2.0, 3.0, 0.6 if op == "Resize" else 2.5) for _ in range(2)]
    attrs = {"mode": draw.choice("nearest", "linear")}
    if opset == 7:
        return Case(op, [x], attrs | {"scales": factors}, opset=opset)
    return Case(op, [x, Fixed(np.float32(factors))], attrs, opset=opset)


@generator
def resize(draw):
    opset, mode = draw.choice(11, 13, 18, 19), draw.choice("nearest", "linear", "cubic")
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    transforms += {11: ["tf_half_pixel_for_nn"], 19: ["half_pixel_symmetric"]}.get(opset, [])
    transform = draw.choice(*transforms)
    attrs = {"mode": mode, "coordinate_transformation_mode": transform, "extrapolation_value": maybe(draw, 7.0)}
    if mode == "nearest":
        attrs["nearest_mode"] = draw.choice(None, "round_prefer_ceil", "floor", "ceil")
    if mode == "cubic":
        attrs |= {"cubic_coeff_a": maybe(draw, -0.5), "exclude_outside": draw.int(0, 1)}
    x = normal(draw, 1, 2, *numbers(draw, 3, 8, 2))
    sizes = [draw.choice(*(size for size in range(2, 12) if size != old)) for old in x.shape[2:]]
    factors = [draw.choice(0.7, 1.5, 2.0, 2.4) for _ in range(2)]
    by_size = transform == "align_corners" or draw.int(0, 1)  # onnxruntime rounds that mode's length first
    if opset >= 18 and mode != "nearest" and transform in ("half_pixel", "pytorch_half_pixel"):
        attrs["antialias"] = draw.int(0, 1)
    roi = [*draw.rng.uniform(-0.2, 0.4, 2), *draw.rng.uniform(0.6, 1.2, 2)]
    if opset >= 18 and draw.int(0, 1):
        attrs["axes"] = [2, 3]
        if by_size and transform == "half_pixel":
            attrs["keep_aspect_ratio_policy"] = draw.choice("not_larger", "not_smaller")
    else:
        sizes, factors, roi = [1, 2, *sizes], [1, 1, *factors], [0, 0, *roi[:2], 1, 1, *roi[2:]]
    absent = Fixed(np.float32([])) if opset == 11 else None
    inputs = [x, np.float32(roi) if transform == "tf_crop_and_resize" else absent]
    inputs += [absent, ints(*sizes)] if by_size else [Fixed(np.float32(factors))]
    return Case("Resize", inputs, attrs, opset=opset)


@generator
def grid_sample(draw):
    opset = draw.choice(16, 20, 22)
    rank = 2 if opset == 16 else draw.int(2, 3)
    mode = draw.choice("nearest", "linear", "cubic" if rank == 2 else "linear")
    attrs = {"mode": "bi" + mode if opset == 16 and mode != "nearest" else mode, "align_corners": draw.int(0, 1)}
    attrs["padding_mode"] = draw.choice("zeros", "border", "reflection")
    inputs = [normal(draw, 2, 2, *numbers(draw, 2, 5, rank)), normal(draw, 2, *numbers(draw, 1, 4, rank), rank) * 1.5]
    return Case("GridSample", inputs, attrs, opset=opset)


@generator
def affine_grid(draw):
    rank = draw.int(2, 3)
    inputs = [normal(draw, 2, rank, rank + 1), ints(2, 3, *numbers(draw, 2, 4, rank))]
    return Case("AffineGrid", inputs, {"align_corners": draw.int(0, 1)}, opset=20)


def recurrent_parts(draw, op):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[op]
    steps, batch, size, hidden = numbers(draw, 1, 4, 4)
    direction = draw.choice("forward", "reverse", "bidirectional")
    ways = 2 if direction == "bidirectional" else 1
    attrs = {"hidden_size": hidden, "direction": direction, "clip": maybe(draw, 0.8)}
    if draw.int(0, 1):
        names = [draw.choice("Tanh", "Sigmoid", "Softsign", "HardSigmoid") for _ in range(ways * functions)]
        count = len(names) if op == "RNN" else names.count("HardSigmoid")
        attrs |= {"activations": names, "activation_alpha": [0.3] * count or None}
        attrs["activation_beta"] = [0.4] * count or None
    inputs = [normal(draw, steps, batch, size), *(normal(draw, ways, gates * hidden, n) for n in (size, hidden))]
    optional = [normal(draw, ways, 2 * gates * hidden), np.int32(numbers(draw, 1, steps, batch))]
    optional.append(normal(draw, ways, batch, hidden))
    if op == "LSTM":
        optional += [normal(draw, ways, batch, hidden), normal(draw, ways, 3 * hidden)]
        attrs["input_forget"] = draw.int(0, 1)
    if op == "GRU":
        attrs["linear_before_reset"] = draw.int(0, 1)
    return inputs + [maybe(draw, value) for value in optional], attrs


@generator
def recurrent(draw):
    op = draw.choice("RNN", "GRU", "LSTM")
    return Case(op, *recurrent_parts(draw, op), opset=draw.choice(7, 14, 22), outputs=3 if op == "LSTM" else 2)


@generator
def dynamic_quantize_lstm(draw):
    inputs, attrs = recurrent_parts(draw, "LSTM")
    inputs[4] = None  # with ragged lengths, what the state is quantised over is onnxruntime's own affair
    shape = inputs[1].shape[: draw.int(1, 2)]
    for index in (1, 2):
        inputs[index] = codes(draw, np.int8, *inputs[index].transpose(0, 2, 1).shape, weights=True)
        inputs += [scales(draw, *shape), np.zeros(shape, np.int8)]
    return Case("DynamicQuantizeLSTM", inputs, attrs, domain=MICROSOFT, outputs=3)


@generator
def attention(draw):
    batch, key_heads, group, queries, keys, size, value_size = numbers(draw, 1, 3, 7)
    heads, past = key_heads * group, draw.choice(0, 2)
    attrs = {"is_causal": draw.int(0, 1), "scale": maybe(draw, 0.3), "softcap": maybe(draw, 1.5)}
    if past and queries == 1:
        keys = 1  # onnxruntime drops the causal mask here, which is right only for one new key
    shapes = [(heads, queries, size), (key_heads, keys, size), (key_heads, keys, value_size)]
    if draw.int(0, 1):
        inputs = [normal(draw, batch, *shape) for shape in shapes]
    else:
        inputs = [normal(draw, batch, length, count * width) for count, length, width in shapes]
        attrs |= {"q_num_heads": heads, "kv_num_heads": key_heads}
    mask = normal(draw, *draw.choice((), (batch, 1), (batch, heads)), queries, past + keys)
    inputs.append(draw.choice(None, mask, mask > -0.5))
    if past:
        inputs += [normal(draw, batch, key_heads, past, width) for width in (size, value_size)]
    return Case("Attention", inputs, attrs, opset=draw.choice(23, 24), outputs=3 if past else 1)


@generator
def rotary_embedding(draw):
    batch, heads, length, pairs = numbers(draw, 1, 3, 4)
    size = 2 * pairs + draw.choice(0, 2)
    x = normal(draw, *draw.choice((batch, heads, length, size), (batch, length, heads * size)))
    attrs = {"interleaved": draw.int(0, 1), "num_heads": heads, "rotary_embedding_dim": 2 * pairs}
    positions, caches = draw.rng.integers(0, 8, (batch, length)), [normal(draw, 8, pairs) for _ in range(2)]
    if draw.int(0, 1):
        inputs = [x, draw.choice(positions, np.array([2])), *caches]
        return Case("RotaryEmbedding", inputs, attrs, domain=MICROSOFT)
    inputs = draw.choice([x, *caches, positions], [x, *(cache[positions] for cache in caches)])
    return Case("RotaryEmbedding", inputs, attrs, opset=23)


def key_mask(draw, batch, queries, keys):
    mask = draw.rng.integers(0, 2, draw.choice((batch, keys), (batch, queries, keys)), np.int32)
    mask[..., 0] = 1
    return draw.choice(None, mask, np.int32(numbers(draw, 1, keys, batch)))


def self_attention_parts(draw):
    batch, heads, length, size = numbers(draw, 1, 3, 4)
    past = draw.choice(0, 2)
    attrs = {"num_heads": heads, "unidirectional": draw.int(0, 1), "scale": maybe(draw, 0.4)}
    cache = normal(draw, 2, batch, heads, past, size) if past else None
    return attrs, (batch, length, heads * size), key_mask(draw, batch, length, past + length), cache


@generator
def fused_attention(draw):
    attrs, (batch, length, hidden), mask, cache = self_attention_parts(draw)
    width, bias = 3 * hidden, None
    if cache is None:
        bias = maybe(draw, normal(draw, batch, attrs["num_heads"], length, length))
        attrs["qkv_hidden_sizes"] = [hidden, hidden, hidden * draw.int(1, 2)]
        width = sum(attrs["qkv_hidden_sizes"])
    inputs = [normal(draw, batch, length, 5), normal(draw, 5, width) / 2, normal(draw, width), mask, cache, bias]
    return Case("Attention", inputs, attrs, domain=MICROSOFT, outputs=1 if cache is None else 2)


@generator
def quantised_attention(draw):
    attrs, shape, mask, cache = self_attention_parts(draw)
    width, dtype = 3 * shape[2], draw.choice(np.uint8, np.int8)
    each = draw.choice((), (width,))
    inputs = [codes(draw, np.uint8, *shape), codes(draw, dtype, shape[2], width, weights=True), normal(draw, width)]
    inputs += [scales(draw, size=0.01), scales(draw, *each, size=0.005), mask, codes(draw, np.uint8)]
    inputs += [codes(draw, dtype, *each, weights=True), cache]
    return Case("QAttention", inputs, attrs, domain=MICROSOFT, outputs=1 if cache is None else 2)


@generator
def multi_head_attention(draw):
    batch, heads, queries, keys, size = numbers(draw, 1, 3, 5)
    past, causal, hidden = draw.choice(0, 2), draw.int(0, 1), heads * size
    keys = queries if causal else keys
    split = not past and not causal and draw.int(0, 1)
    shape = (batch, heads, keys, size) if split else (batch, keys, hidden)
    inputs = [normal(draw, batch, queries, hidden), normal(draw, *shape), normal(draw, *shape)]
    inputs += [maybe(draw, normal(draw, 3 * hidden)), key_mask(draw, batch, queries, past + keys)]
    inputs.append(maybe(draw, normal(draw, draw.choice(1, batch), draw.choice(1, heads), queries, past + keys)))
    inputs += [normal(draw, batch, heads, past, size) for _ in range(2 if past else 0)]
    attrs = {"num_heads": heads, "unidirectional": causal, "scale": maybe(draw, 0.4)}
    return Case("MultiHeadAttention", inputs, attrs, domain=MICROSOFT, outputs=3 if past else 1)


@generator
def group_query_attention(draw):
    key_heads, group, length = numbers(draw, 1, 3, 3)
    heads, size, past = key_heads * group, 16, draw.choice(0, 3)
    batch, total = 1 if past and length > 1 else 2, past + length
    attrs = {"num_heads": heads, "kv_num_heads": key_heads, "softcap": maybe(draw, 2.0), "scale": maybe(draw, 0.2)}
    attrs |= {"local_window_size": maybe(draw, 2), "smooth_softmax": maybe(draw, 1)}
    attrs |= {"do_rotary": draw.int(0, 1), "rotary_interleaved": draw.int(0, 1)}
    parts = [normal(draw, batch, length, count * size) for count in (heads, key_heads, key_heads)]
    inputs = draw.choice(parts, [np.concatenate(parts, axis=2), None, None])
    inputs += [normal(draw, batch, key_heads, past, size) if past else None for _ in range(2)]
    ends = np.int32(numbers(draw, 2, total, batch) if past and length == 1 else [total] * batch)
    inputs += [ends - 1, Fixed(np.array(total, np.int32))]
    inputs += [normal(draw, 8, size // 2) / 2 if attrs["do_rotary"] else None for _ in range(2)]
    inputs += [maybe(draw, draw.rng.integers(0, 8, (batch, length))) if past else None]
    inputs += [maybe(draw, normal(draw, batch, 1, length, total)), maybe(draw, normal(draw, heads))]
    return Case("GroupQueryAttention", inputs, attrs, domain=MICROSOFT, outputs=3)


def quantised_operands(draw, types=None):
    """Values, scale and zero point of each side. The depth may pass what float32 sums exactly."""
    a, b = matmul_shapes(draw)
    a[-1] = b[-2] = draw.choice(a[-1], 700)
    b, each = draw.choice((b, ()), (b[-2:], b[-1:]))
    left, right = types or byte_types(draw)
    return (
        [codes(draw, left, *a), scales(draw), codes(draw, left)],
        [codes(draw, right, *b, weights=True), scales(draw, *each), codes(draw, right, *each, weights=True)],
    )


@generator
def matmul_integer(draw):
    a, b = quantised_operands(draw)
    return Case("MatMulInteger", [a[0], b[0], maybe(draw, a[2]), maybe(draw, b[2])], opset=10)


@generator
def qlinear_matmul(draw):
    a, b = quantised_operands(draw)
    inputs = [*a, *b, scales(draw, size=0.05 * a[0].shape[-1]), codes(draw, a[0].dtype)]
    return Case("QLinearMatMul", inputs, opset=draw.choice(10, 21))


@generator
def matmul_integer_to_float(draw):
    a, b = quantised_operands(draw)
    inputs = [a[0], b[0], a[1], b[1], maybe(draw, a[2]), maybe(draw, b[2]), maybe(draw, normal(draw, b[0].shape[-1]))]
    return Case("MatMulIntegerToFloat", inputs, domain=MICROSOFT)


@generator
def dynamic_quantize_matmul(draw):
    a, b = quantised_operands(draw)
    inputs = [normal(draw, *a[0].shape), *b, maybe(draw, normal(draw, b[0].shape[-1]))]
    return Case("DynamicQuantizeMatMul", inputs, domain=MICROSOFT)


@generator
def qgemm(draw):
    attrs, a, b, c, n = gemm_parts(draw)
    (left, right), each = byte_types(draw), draw.choice((), (n,))
    inputs = [codes(draw, left, *a), scales(draw), codes(draw, left), codes(draw, right, *b, weights=True)]
    inputs += [scales(draw, *each), codes(draw, right, *each, weights=True)]
    inputs += [maybe(draw, np.asarray(normal(draw, *c) * 999, np.int32))]
    inputs += draw.choice([], [scales(draw, size=0.2), codes(draw, left)])
    return Case("QGemm", inputs, attrs, domain=MICROSOFT)


@generator
def conv_integer(draw):
    attrs, x, w = convolution(draw)
    inputs = [codes(draw, np.uint8, *shape) for shape in (x, w)] + [
        maybe(draw, codes(draw, np.uint8)) for _ in range(2)
    ]
    return Case("ConvInteger", inputs, attrs, opset=10)


@generator
def qlinear_conv(draw):
    attrs, x, w = convolution(draw)
    (left, right), last = byte_types(draw), draw.int(0, 1)
    inputs = [codes(draw, left, *([x[0], *x[2:], x[1]] if last else x)), scales(draw), codes(draw, left)]
    inputs += [
        codes(draw, right, *w, weights=True),
        scales(draw, *draw.choice((), w[:1])),
        codes(draw, right, weights=True),
    ]
    inputs += [scales(draw, size=0.5), codes(draw, left), maybe(draw, np.int32(normal(draw, w[0]) * 999))]
    if last:
        return Case("QLinearConv", inputs, attrs | {"channels_last": 1}, domain=MICROSOFT)
    return Case("QLinearConv", inputs, attrs, opset=10)


@generator
def qlinear_pool(draw):
    attrs, shape = pooling(draw, False, False)
    op, attrs = draw.choice(
        ("QLinearAveragePool", attrs | {"count_include_pad": draw.int(0, 1)}), ("QLinearGlobalAveragePool", {})
    )
    dtype, attrs["channels_last"] = draw.choice(np.uint8, np.int8), draw.int(0, 1)
    x = codes(draw, dtype, *([shape[0], *shape[2:], shape[1]] if attrs["channels_last"] else shape))
    return Case(op, [x, scales(draw), codes(draw, dtype), scales(draw), codes(draw, dtype)], attrs, domain=MICROSOFT)

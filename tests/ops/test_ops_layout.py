"""The layout, sequence and string operators against onnxruntime, on seeded random cases."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.helper import make_node

from differential import Case, Fixed, assert_refused, check_cases, check_model, inferred_results
from support import make_model

DTYPES = ["float32", "float64", "float16", "int64", "int32", "uint8", "int8", "bool", "str"]
WORDS = ["", "a", "The", "the", "cat", "CAT", "été", "ÉTÉ", "straße", "a b", " a  b ", "a,b,,c", "x1", "日本 語"]


def case(op, inputs, opset, outputs=1, domain="", **attributes):
    """All inputs but the first are constants, so that shape inference can read them."""
    inputs = [x if k == 0 and op not in ("Range", "ConstantOfShape") else Fixed(x) for k, x in enumerate(inputs)]
    return Case(op, inputs, attributes, opset, outputs, domain)


def some_shape(rng, least=0, most=4, empty=True):
    dims = rng.integers(1, 5, rng.integers(least, most + 1))
    return [0 if empty and rng.random() < 0.07 else int(dim) for dim in dims]


def some(rng, shape, dtypes=DTYPES):
    dtype = rng.choice(dtypes)
    if dtype == "str":
        return np.array(rng.choice(WORDS, shape), object)
    return np.asarray(rng.integers(0, 2 if dtype == "bool" else 50, shape)).astype(dtype)


def some_axis(rng, rank, negative=True):
    return int(rng.integers(-rank if negative else 0, rank))


def some_axes(rng, rank, negative=True):
    axes = rng.permutation(rank)[: rng.integers(1, rank + 1)]
    return [int(axis - rank * (negative and rng.integers(2))) for axis in axes]


def ints(values, dtype=np.int64):
    return np.asarray(values, dtype)


def one_of(rng, *choices):
    return choices[rng.integers(len(choices))]


def with_axes(op, x, axes, opset):
    return case(op, [x, ints(axes)], opset) if opset >= 13 else case(op, [x], opset, axes=axes)


def reshapes(rng):
    x = some(rng, some_shape(rng, 1))
    shape = [int(dim) for dim in rng.permutation(x.shape)] + [1] * rng.integers(2)
    yield case("Reshape", [x, ints(shape)], 14, allowzero=1)
    if x.size:
        shape[rng.integers(len(shape))] = -1
        yield case("Reshape", [x, ints(shape)], one_of(rng, 7, 13, 21))
    if x.ndim > 1:
        yield case("Reshape", [x, ints([0, np.prod(x.shape[1:]) or -1])], 13)
    yield case("Flatten", [x], 11, axis=int(rng.integers(-x.ndim, x.ndim + 1)))
    x = some(rng, some_shape(rng))
    yield case("Flatten", [some(rng, x.shape, ["float32"])], 7, axis=int(rng.integers(x.ndim + 1)))
    yield case("Transpose", [x], 7)
    yield case("Identity", [x], 7)
    yield case("Size", [x], 13)
    yield case("Squeeze", [x], one_of(rng, 7, 13))
    yield case("Shape", [x], 15, start=int(rng.integers(-6, 6)), end=int(rng.integers(-6, 6)))
    opset = one_of(rng, 7, 11, 13)
    axes = [int(axis) for axis in rng.permutation(x.ndim + 2)[:2] - (x.ndim + 2) * (opset > 7)]
    yield with_axes("Unsqueeze", x, axes, opset)
    yield with_axes("Squeeze", np.expand_dims(x, axes), axes, opset)
    x = some(rng, some_shape(rng, 1, 6))
    yield case("Transpose", [x], 13, perm=rng.permutation(x.ndim).tolist())


def blocks(rng):
    block, (n, c, h, w) = int(rng.integers(1, 4)), some_shape(rng, 4, 4, empty=False)
    deep = some(rng, [n, c * block * block, h, w], ["float32"])
    yield case("DepthToSpace", [deep], 7, blocksize=block)
    yield case("DepthToSpace", [deep], 13, blocksize=block, mode=one_of(rng, "DCR", "CRD"))
    yield case("SpaceToDepth", [some(rng, [n, c, h * block, w * block], ["float64"])], 13, blocksize=block)


def slices(rng):
    x = some(rng, some_shape(rng, 1))
    axes = some_axes(rng, x.ndim)
    edges = [*range(-6, 7), np.iinfo(np.int64).min, np.iinfo(np.int64).max - 1]
    starts, ends = rng.choice(edges, (2, len(axes)))
    steps = rng.choice([-3, -2, -1, 1, 1, 2, 3], len(axes))
    yield case("Slice", [x, starts, ends, ints(axes), steps], one_of(rng, 11, 13))
    yield case("Slice", [x, ints([1], np.int32), ints([-1], np.int32)], 10)
    yield case("Slice", [x], 9, starts=starts.tolist(), ends=ends.tolist(), axes=[axis % x.ndim for axis in axes])


def joins(rng):
    shape = some_shape(rng, 1)
    axis, dtype = some_axis(rng, len(shape)), one_of(rng, "float32", "int64", "str")
    sizes = rng.integers(0, 4, rng.integers(1, 4)).tolist()
    parts = [some(rng, np.where(np.arange(len(shape)) == axis % len(shape), size, shape), [dtype]) for size in sizes]
    whole = np.concatenate(parts, axis)
    yield case("Concat", parts, one_of(rng, 11, 13), axis=axis)
    yield case("Split", [whole], one_of(rng, 7, 11), outputs=len(sizes), axis=axis % len(shape), split=sizes)
    yield case("Split", [whole, ints(sizes)], 13, outputs=len(sizes), axis=axis)
    yield case("Split", [np.concatenate([whole] * 3, axis)], 11, outputs=3, axis=axis)
    yield case("Split", [some(rng, [2, one_of(rng, 5, 7, 8)])], 18, outputs=3, axis=1, num_outputs=3)


def repeats(rng):
    x = some(rng, some_shape(rng, 1), ["float32", "int64", "uint8", "bool", "str"])
    yield case("Tile", [x, rng.integers(0, 4, x.ndim)], one_of(rng, 7, 13))
    x = some(rng, some_shape(rng, empty=False))
    target = [int(rng.integers(1, 4)) if dim == 1 else one_of(rng, 1, dim) for dim in x.shape]
    yield case("Expand", [x, ints(one_of(rng, [2, *target], target[1:]))], one_of(rng, 8, 13))


def pads(rng):
    mode = one_of(rng, "constant", "reflect", "edge", "wrap")
    x = some(rng, [dim + 2 for dim in some_shape(rng, 1)], ["float32", "int64", "uint8"])
    least, most = (-1, 4) if mode == "constant" else (0, 2)
    axes = some_axes(rng, x.ndim)
    yield case("Pad", [x, rng.integers(least, most, 2 * len(axes)), x.dtype.type(7), ints(axes)], 19, mode=mode)
    if mode != "wrap":
        amounts = rng.integers(least, most, 2 * x.ndim)
        yield case("Pad", [x, amounts], 11, mode=mode)
        yield case("Pad", [x.astype(np.float32)], 7, mode=mode, pads=amounts.tolist(), value=1.5)
    yield case("Pad", [np.zeros((2, 0), np.float32), rng.integers(0, 3, 4), np.float32(2)], 13)
    yield case("CenterCropPad", [x, rng.integers(1, 9, len(axes))], 18, axes=axes)


def gathers(rng):
    x = some(rng, some_shape(rng, 1, empty=False))
    axis = some_axis(rng, x.ndim)
    size, dtype = x.shape[axis], one_of(rng, np.int32, np.int64)
    yield case("Gather", [x, ints(rng.integers(-size, size, some_shape(rng, 0, 2)), dtype)], 11, axis=axis)
    indices = ints(rng.integers(-size, size, [rng.integers(1, dim + 1) for dim in x.shape]), dtype)
    yield case("GatherElements", [x, indices], 13, axis=axis)
    batch = int(rng.integers(x.ndim))
    sizes = x.shape[batch : rng.integers(batch, x.ndim) + 1]
    tuples = rng.integers(-ints(sizes), sizes, [*x.shape[:batch], *some_shape(rng, 0, 2), len(sizes)])
    yield case("GatherND", [x, tuples], 13, batch_dims=batch)


def scatters(rng):
    dtype = one_of(rng, "float32", "int32", "int64", "float64")
    x = some(rng, some_shape(rng, 1, empty=False), [dtype])
    axis, reduction = some_axis(rng, x.ndim), one_of(rng, "none", "add", "mul", "max", "min")
    indices = rng.integers(0, x.shape[axis], [rng.integers(1, dim + 1) for dim in x.shape])
    updates = some(rng, indices.shape, [dtype])
    yield case("Scatter", [x, indices, updates], 9, axis=axis)
    yield case("ScatterElements", [x, indices - x.shape[axis], updates], 18, axis=axis, reduction=reduction)
    sizes = x.shape[: rng.integers(1, x.ndim + 1)]
    tuples = rng.integers(0, sizes, [rng.integers(4), len(sizes)])
    updates = some(rng, [len(tuples), *x.shape[len(sizes) :]], [dtype])
    yield case("ScatterND", [x, tuples, updates], 18, reduction=reduction)
    cache, update = some(rng, [2, 3, 5, 2], ["float32"]), some(rng, [2, 3, 2, 2], ["float32"])
    yield case("TensorScatter", [cache, update, rng.integers(0, 4, 2)], 24)
    yield case("TensorScatter", [cache, update, rng.integers(0, 12, 2)], 24, mode="circular")


def generators(rng):
    dtype = one_of(rng, np.float32, np.float64, np.int16, np.int32, np.int64)
    yield case("Range", [dtype(value) for value in (*rng.integers(-9, 9, 2), one_of(rng, -2.5, -1, 1, 3))], 11)
    value = some(rng, [1], DTYPES[:-1])
    yield case("ConstantOfShape", [ints(some_shape(rng))], one_of(rng, 9, 20), value=numpy_helper.from_array(value))
    matrix = some(rng, some_shape(rng, 2, 2), ["float32", "int64"])
    yield case("EyeLike", [matrix], 9, k=int(rng.integers(-5, 5)), dtype=one_of(rng, 1, 6, 11))
    indices = ints(rng.integers(-5, 5, some_shape(rng, 1, 3)))
    values = some(rng, [2], ["float32", "int64", "str"])
    yield case("OneHot", [indices, ints(3), values], 11, axis=some_axis(rng, indices.ndim + 1))
    x = some(rng, some_shape(rng, 2), ["float32", "int64"])
    yield case("Trilu", [x, ints(rng.integers(-5, 5))], 14, upper=int(rng.integers(2)))
    x, time = some(rng, some_shape(rng, 2, empty=False)), int(rng.integers(2))
    lengths = rng.integers(1, x.shape[time] + 1, x.shape[1 - time])
    yield case("ReverseSequence", [x, lengths], 10, time_axis=time, batch_axis=1 - time)


def selections(rng):
    x = some(rng, some_shape(rng, 1, empty=False))
    axis = some_axis(rng, x.ndim)
    yield case("Compress", [x, rng.random(x.shape[axis]) < 0.5], 11, axis=axis)
    yield case("Compress", [x, rng.random(rng.integers(x.size + 1)) < 0.5], 9)
    yield case("NonZero", [ints(rng.integers(2, size=some_shape(rng, 1)), one_of(rng, bool, np.float32))], 9)
    few = ints(rng.integers(-1, 2, x.shape), one_of(rng, np.float32, np.int64))
    yield case("Unique", [few], 11, outputs=4, axis=axis, sorted=int(rng.integers(2)))
    yield case("Unique", [some(rng, x.shape, ["str", "float32"])], 11, outputs=4, sorted=int(rng.integers(2)))
    wide, axis = ints(rng.integers(-9, 9, [3, 40, 2]), few.dtype), some_axis(rng, 3)
    count = int(rng.integers(1, wide.shape[axis] + 1))
    yield case("TopK", [wide, ints([count])], 11, outputs=2, axis=axis, largest=int(rng.integers(2)))
    yield case("TopK", [wide.astype(np.float32)], 7, outputs=2, axis=axis, k=count)
    boxes, scores = rng.random((2, 12, 4), np.float32), rng.random((2, 3, 12), np.float32)
    limits = [ints([rng.integers(6)]), *rng.random((2, 1), np.float32) / 2]
    yield case("NonMaxSuppression", [boxes, scores, *limits], 11, center_point_box=int(rng.integers(2)))


def strings(rng):
    texts = some(rng, some_shape(rng, 1, 2, empty=False), ["str"])
    yield case("StringConcat", [texts, some(rng, texts.shape[1:], ["str"])], 20)
    yield case("RegexFullMatch", [texts], 20, pattern=one_of(rng, r"\w+", "a|a b", ".t.", r"(?i)cat", r"\pL*"))
    limit = one_of(rng, {}, {"maxsplit": 1}, {"maxsplit": 2})
    yield case("StringSplit", [texts], 20, outputs=2, delimiter=one_of(rng, "", ",", " ", ",,"), **limit)
    cutting = one_of(
        rng,
        {"tokenexp": one_of(rng, r"\b\w+\b", "a|a b|[a-z]+", "[^ ]+"), "mincharnum": int(rng.integers(1, 3))},
        {"separators": [" ", "[,t]"], "mincharnum": int(rng.integers(1, 3))},
        {"tokenexp": ".", "mincharnum": 1},
    )
    yield case("Tokenizer", [texts], 13, domain="com.microsoft", mark=int(rng.integers(2)), pad_value="#", **cutting)
    keys = some(rng, texts.shape, ["str", "int32", "int64", "float32"])
    yield case("MurmurHash3", [keys], 13, domain="com.microsoft", seed=3, positive=int(rng.integers(2)))
    yield case(
        "StringNormalizer",
        [texts.reshape(one_of(rng, [-1], [1, -1]))],
        10,
        case_change_action=one_of(rng, "NONE", "LOWER", "UPPER"),
        is_case_sensitive=int(rng.integers(2)),
        stopwords=["the", "été"],
        locale="C.UTF-8",
    )


def ngrams(rng):
    longest = int(rng.integers(1, 4))
    yield case(
        "TfIdfVectorizer",
        [rng.integers(0, 3, one_of(rng, [9], [3, 7], [2, 0]))],
        9,
        mode=one_of(rng, "TF", "IDF", "TFIDF"),
        min_gram_length=int(rng.integers(1, longest + 1)),
        max_gram_length=longest,
        max_skip_count=int(rng.integers(3)),
        pool_int64s=[0, 2, 0, 1, 1, 1, 2, 0, 0, 1, 2, 1, 0, 0],
        ngram_counts=[0, 2, 8],
        ngram_indexes=rng.permutation(7).tolist(),
        weights=rng.random(7).tolist(),
    )


FAMILIES = [reshapes, blocks, slices, joins, repeats, pads, gathers, scatters, generators, selections, strings, ngrams]


@pytest.mark.parametrize("family", FAMILIES)
def test_agrees_with_onnxruntime(family, tmp_path):
    rng = np.random.default_rng(0)
    cases = [drawn for _ in range(25) for drawn in family(rng)]
    check_cases(tmp_path, cases, shapes_known=family not in (selections, strings))


@pytest.mark.parametrize("split", [None, 2, [1, 0, 4]], ids=["singly", "in twos", "listed"])
def test_sequences_agree_with_onnxruntime(split, tmp_path):
    nodes = [
        make_node(
            "SplitToSequence", ["x"] + ["split"] * (split is not None), ["parts"], axis=-1, keepdims=int(bool(split))
        ),
        make_node("SequenceAt", ["parts", "last"], ["part"]),
        make_node("SequenceInsert", ["parts", "part", "last"], ["more"]),
        make_node("SequenceErase", ["more", "first"], ["fewer"]),
        make_node("SequenceLength", ["fewer"], ["length"]),
        make_node("ConcatFromSequence", ["fewer"], ["joined"], axis=1, new_axis=int(split is None)),
    ]
    x = np.arange(10, dtype=np.float32).reshape(2, 5)
    constants = {"first": ints(0), "last": ints(-1), "split": ints(split or 1)}
    check_model(tmp_path, make_model(nodes, {"x": x}, ["part", "length", "joined"], constants), {"x": x})


MATRIX = np.zeros((2, 3), np.float32)
WRONG = {
    "index 3 is out of range for a length of 3": case("Gather", [MATRIX, ints([3])], 13, axis=1),
    "index -3 is out of range": case("ScatterND", [MATRIX, ints([[-3]]), MATRIX[:1]], 13),
    "[2,3] cannot become [4,1]": case("Reshape", [MATRIX, ints([4, -1])], 13),
    "axis 1 has size 3, not 1": case("Squeeze", [MATRIX, ints([1])], 13),
    "axis 0 is given twice": case("Transpose", [MATRIX], 13, perm=[0, 0]),
    "a step cannot be 0": case("Slice", [MATRIX, *[ints([0])] * 4], 13),
    "do not add up to 2": case("Split", [MATRIX, ints([1, 2])], 13, outputs=2),
    "cannot be joined along axis 0": case("Concat", [MATRIX, MATRIX.T], 13, axis=0),
    "too large": case("Tile", [MATRIX, ints([2**40, 2**40])], 13),
    "k is 4, but the axis has 3": case("TopK", [MATRIX, ints([4])], 11, outputs=2),
    "regular expression is not valid": case("RegexFullMatch", [np.array(["a"])], 20, pattern="("),
}


@pytest.mark.parametrize("reason", WRONG)
def test_a_wrong_node_is_named_with_the_reason(reason, tmp_path):
    assert_refused(tmp_path, WRONG[reason], reason)


def test_symbols_pass_through_shape_arithmetic(tmp_path):
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Slice", ["shape", "zero", "two"], ["leading"]),
        make_node("Concat", ["leading", "heads"], ["target"], axis=0),
        make_node("Reshape", ["x", "target"], ["split"]),
        make_node("Gather", ["shape", "one"], ["length"]),
        make_node("Range", ["start", "length", "one"], ["positions"]),
        make_node("Expand", ["positions", "leading"], ["expanded"]),
    ]
    constants = {"zero": ints([0]), "two": ints([2]), "heads": ints([-1, 4]), "start": ints(0), "one": ints(1)}
    model = make_model(nodes, {"x": (np.float32, ["batch", "time", 12])}, ["split", "expanded"], constants)
    inferred = inferred_results(tmp_path, model)
    assert inferred["split"]["shape"] == ["batch", "time", 3, 4]
    assert inferred["expanded"]["shape"] == ["batch", "time"]

"""ai.onnx.ml against onnxruntime: single operators on seeded random cases, and scikit-learn's models."""

import warnings

import numpy as np
import pytest
from onnx import TensorProto, helper
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn import ensemble, linear_model, preprocessing, svm
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from differential import ML, Case, check_cases, check_model
from support import make_model

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
TESTS = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def ml(op, inputs, opset=1, outputs=1, **attributes):
    return Case(op, inputs, attributes, outputs=outputs, domain=ML, domain_opset=opset)


def floats(rng, count, low=-1.0):
    return rng.uniform(low, 1, count).tolist()


def samples(rng, dtypes=("float32", "float64", "int64", "int32")):
    return rng.integers(-2, 3, (rng.integers(1, 6), 3)).astype(rng.choice(dtypes))


def labels(rng, count, numbers="classlabels_ints"):
    if rng.integers(2):
        return {"classlabels_strings": list("cabd")[:count]}
    return {numbers: [7, 3, 5, 9][:count]}


def features(rng):
    x, width = samples(rng), rng.choice([1, 3])
    yield ml("Scaler", [x], offset=floats(rng, width), scale=floats(rng, width))
    yield ml("Normalizer", [x], norm=rng.choice(["MAX", "L1", "L2"]))
    yield ml("Binarizer", [x.astype(np.float32)], threshold=0.5)
    yield ml("ArrayFeatureExtractor", [x if rng.integers(2) else x[0], rng.integers(0, 3, 4)])
    yield ml("FeatureVectorizer", [x, x[:, :2]], inputdimensions=rng.integers(1, 5, 2).tolist())
    holes = np.where(x == 0, np.nan, x).astype(np.float32)
    yield ml("Imputer", [holes], imputed_value_floats=floats(rng, width), replaced_value_float=np.nan)
    yield ml("Imputer", [x.astype(np.int64)], imputed_value_int64s=[9] * width, replaced_value_int64=1)


def categories(rng):
    numbers = samples(rng, ["int64"])
    words = np.array(list("abcde"), object)[numbers]
    yield ml("OneHotEncoder", [samples(rng, ["float32", "int64"])], cats_int64s=[2, -1, 0])
    yield ml("OneHotEncoder", [words], cats_strings=["c", "a"])
    for x in (numbers, words):
        yield ml("CategoryMapper", [x], cats_strings=["c", "a"], cats_int64s=[1, 0], default_int64=4)
        yield ml("LabelEncoder", [x], classes_strings=["c", "a"], default_string="other")
    values = [{"values_floats": [0.5, 2.0]}, {"values_strings": ["p", "q"]}, {"values_int64s": [4, 5]}][rng.integers(3)]
    yield ml("LabelEncoder", [words], 2, keys_strings=["b", "e"], **values)
    yield ml("LabelEncoder", [numbers], 2, keys_int64s=[-1, 2], **values)
    holes = np.where(numbers == 0, np.nan, numbers).astype(np.float32)
    yield ml("LabelEncoder", [holes], 4, keys_floats=[np.nan, 1.0], default_int64=8, values_int64s=[4, 5])


def linear_models(rng):
    x, count, transform = samples(rng, ["float32"]), int(rng.integers(2, 5)), rng.choice(TRANSFORMS)
    weights = {"coefficients": floats(rng, 3 * count), "intercepts": floats(rng, count), "post_transform": transform}
    yield ml("LinearRegressor", [x], targets=count, **weights)
    yield ml("LinearClassifier", [samples(rng)], outputs=2, **weights, **labels(rng, count))
    yield ml("LinearClassifier", [x], outputs=2, coefficients=floats(rng, 3), intercepts=[0.1], **labels(rng, 2))
    yield ml("LinearRegressor", [x / 60], coefficients=floats(rng, 3), intercepts=[0.75], post_transform="PROBIT")

    kernel = {
        "kernel_type": rng.choice(["LINEAR", "POLY", "RBF", "SIGMOID"]),
        "kernel_params": [0.25, 0.5, 3.0],
        "support_vectors": floats(rng, 3 * 2 * count),
    }
    regression = {"rho": [0.1], "one_class": int(rng.integers(2))}
    yield ml("SVMRegressor", [x], n_supports=2 * count, coefficients=floats(rng, 2 * count), **kernel, **regression)
    yield ml("SVMRegressor", [x], coefficients=floats(rng, 3), kernel_params=[0.0] * 3, **regression)
    pairs = count * (count - 1) // 2
    calibration = {"prob_a": floats(rng, pairs), "prob_b": floats(rng, pairs)} if rng.integers(2) else {}
    machines = {"coefficients": floats(rng, (count - 1) * 2 * count), "rho": floats(rng, pairs), **calibration}
    yield ml("SVMClassifier", [x], outputs=2, vectors_per_class=[2] * count, **machines, **kernel, **labels(rng, count))


def trees_by_id(rng, prefix, targets, low=-1.0):
    """Three full trees of depth 2, in which every leaf votes for each of `targets`."""
    nodes = [(tree, node) for tree in range(3) for node in range(7)]
    votes = [(tree, node, target) for tree, node in nodes if node > 2 for target in targets]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_modes": [rng.choice(TESTS) if node < 3 else "LEAF" for _, node in nodes],
        "nodes_truenodeids": [2 * node + 1 if node < 3 else 0 for _, node in nodes],
        "nodes_falsenodeids": [2 * node + 2 if node < 3 else 0 for _, node in nodes],
        "nodes_featureids": rng.integers(0, 3, len(nodes)).tolist(),
        "nodes_values": rng.integers(-1, 2, len(nodes)).astype(float).tolist(),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, len(nodes)).tolist(),
        f"{prefix}_treeids": [vote[0] for vote in votes],
        f"{prefix}_nodeids": [vote[1] for vote in votes],
        f"{prefix}_ids": [vote[2] for vote in votes],
        f"{prefix}_weights": [weight / 3 for weight in floats(rng, len(votes), low)],
    }


def trees(rng):
    x = samples(rng, ["float32", "float64"])
    x[x == 2] = np.nan
    count, aggregate = int(rng.integers(1, 4)), rng.choice(["SUM", "AVERAGE", "MIN", "MAX"])
    yield ml(
        "TreeEnsembleRegressor",
        [x],
        n_targets=count,
        aggregate_function=aggregate,
        base_values=floats(rng, count),
        post_transform=rng.choice(TRANSFORMS) if count > 1 else "NONE",  # onnxruntime ignores it for one target
        **trees_by_id(rng, "target", range(count)),
    )

    def classifier(classes, targets, low, **more):
        attributes = trees_by_id(rng, "class", targets, low) | labels(rng, classes, "classlabels_int64s")
        return ml("TreeEnsembleClassifier", [x], outputs=2, **attributes, **more)

    yield classifier(3, range(3), -1, post_transform=rng.choice(TRANSFORMS), base_values=floats(rng, 3))
    # Two classes as converters write them. In other forms onnxruntime's labels can contradict its own scores.
    yield classifier(2, [0], 0)
    yield classifier(2, [0], -1)
    yield classifier(2, [0], -1, post_transform="LOGISTIC")
    yield classifier(2, [0], -1, post_transform="LOGISTIC", base_values=[0.25])


@pytest.mark.parametrize("family", [features, categories, linear_models, trees])
def test_agrees_with_onnxruntime(family, tmp_path):
    rng = np.random.default_rng(0)
    check_cases(tmp_path, [case for _ in range(20) for case in family(rng)])


RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 4)).astype(np.float32)
AMOUNTS = X[:, 0] * 2 + X[:, 1] * X[:, 2]
TWO = (AMOUNTS > 0).astype(np.int64) * 4 + 3
THREE = np.array(["low", "middle", "high"])[np.digitize(AMOUNTS, [-1, 1])]
HOLES = np.where(RNG.random(X.shape) < 0.1, np.nan, X).astype(np.float32)
WORDS = ["The", "cat", "sat", "on", "a", "mat.", "Dogs", "don't", "bark,", "42"]
TEXTS = np.array([" ".join(RNG.choice(WORDS, RNG.integers(1, 9))) for _ in X], object)
FEW = {"n_estimators": 10, "max_depth": 3, "random_state": 0}

MODELS = {
    "scaled logistic": ([preprocessing.StandardScaler(), linear_model.LogisticRegression()], X, THREE),
    "imputed forest": ([SimpleImputer(), ensemble.RandomForestClassifier(**FEW)], HOLES, TWO),
    "forest with holes": ([ensemble.RandomForestRegressor(**FEW)], HOLES, AMOUNTS),
    "selected tree": ([SelectKBest(k=2), DecisionTreeClassifier(random_state=0)], X, THREE),
    "binary boosting": ([ensemble.GradientBoostingClassifier(**FEW)], X, TWO),
    "boosting": ([preprocessing.Normalizer(), ensemble.GradientBoostingClassifier(**FEW)], X, THREE),
    "binary svm": ([preprocessing.MinMaxScaler(), svm.SVC()], X, TWO),
    "svm": ([svm.SVC(kernel="poly")], X, THREE),
    "svr": ([preprocessing.RobustScaler(), svm.SVR()], X, AMOUNTS),
    "neighbours": ([KNeighborsClassifier(3)], X, THREE),
    "encoded ridge": (
        [
            make_column_transformer((preprocessing.OneHotEncoder(), [0]), (preprocessing.Binarizer(), [1, 2])),
            linear_model.Ridge(),
        ],
        X.round(),
        AMOUNTS,
    ),
    "tf-idf": ([TfidfVectorizer(ngram_range=(1, 2)), linear_model.LogisticRegression()], TEXTS, THREE),
    "characters": ([CountVectorizer(analyzer="char", lowercase=False), MultinomialNB()], TEXTS, TWO),
}


def convert(steps, x, y, declared):
    options = {TfidfVectorizer: {"locale": "C.UTF-8"}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return to_onnx(make_pipeline(*steps).fit(x, y), initial_types=[("x", declared)], options=options)


@pytest.mark.parametrize("name", MODELS)
def test_scikit_learn_pipeline(name, tmp_path):
    steps, x, y = MODELS[name]
    declared = StringTensorType([None]) if x is TEXTS else FloatTensorType([None, 4])
    check_model(tmp_path, convert(steps, x, y, declared), {"x": x})


def test_pipeline_that_takes_a_map(tmp_path):
    rows = [dict(zip("abcd", map(float, row), strict=True)) for row in X]
    declared = DictionaryType(StringTensorType([1]), FloatTensorType([1]))
    model = convert([DictVectorizer(), linear_model.LinearRegression()], rows, AMOUNTS, declared)
    check_model(tmp_path, model, {"x": {"d": 1.5, "a": -2.0, "unseen": 9.0}})


@pytest.mark.parametrize("form", ["DENSE", "SPARSE"])
@pytest.mark.parametrize("target", ["TO_FLOAT", "TO_INT64", "TO_STRING"])
def test_cast_map(target, form, tmp_path):
    node = helper.make_node("CastMap", ["x"], ["y"], domain=ML, cast_to=target, map_form=form, max_map=5)
    model = make_model([node], {"x": None}, ["y"], domains={ML: 1})
    values = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    model.graph.input[0].type.CopyFrom(helper.make_map_type_proto(TensorProto.INT64, values))
    check_model(tmp_path, model, {"x": {3: 1.5, 0: -2.25, 7: 9.0}})

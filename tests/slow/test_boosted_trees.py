"""LightGBM's and XGBoost's models, as onnxmltools converts them, against onnxruntime."""

import numpy as np
import pytest

from differential import check_model

REASON = "needs the packages in tests/slow/requirements.txt"
lightgbm = pytest.importorskip("lightgbm", reason=REASON)
xgboost = pytest.importorskip("xgboost", reason=REASON)
onnxmltools = pytest.importorskip("onnxmltools", reason=REASON)

RNG = np.random.default_rng(0)
FULL = RNG.normal(size=(600, 6)).astype(np.float32)
FULL[:, 5] = RNG.integers(0, 8, len(FULL))
AMOUNTS = FULL[:, 0] * 2 + FULL[:, 1] * FULL[:, 2] + FULL[:, 5] % 3 - 1
X = np.where(RNG.random(FULL.shape) < 0.05, np.nan, FULL).astype(np.float32)
TARGETS = {"amounts": AMOUNTS, "two classes": (AMOUNTS > 0).astype(int), "three classes": np.digitize(AMOUNTS, [-1, 1])}
DECLARED = [("x", onnxmltools.convert.common.data_types.FloatTensorType([None, 6]))]


@pytest.mark.parametrize("categorical", [[], [5]], ids=["numeric", "categorical"])
@pytest.mark.parametrize("target", TARGETS)
def test_lightgbm(target, categorical, tmp_path):
    kind = lightgbm.LGBMRegressor if target == "amounts" else lightgbm.LGBMClassifier
    trained = kind(n_estimators=30, n_jobs=1, verbose=-1).fit(X, TARGETS[target], categorical_feature=categorical)
    model = onnxmltools.convert_lightgbm(trained, initial_types=DECLARED)
    # The converter declares one label however many samples there are, and a check fails a wrong declaration.
    model.graph.output[0].type.tensor_type.ClearField("shape")
    check_model(tmp_path, model, {"x": X})


@pytest.mark.parametrize("target", TARGETS)
def test_xgboost(target, tmp_path):
    kind = xgboost.XGBRegressor if target == "amounts" else xgboost.XGBClassifier
    trained = kind(n_estimators=30, n_jobs=1).fit(X, TARGETS[target])
    check_model(tmp_path, onnxmltools.convert_xgboost(trained, initial_types=DECLARED), {"x": X})

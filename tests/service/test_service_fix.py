"""Fixing over HTTP: the model that was verified is the one that is kept and served."""

import io
import zipfile

import numpy as np
import onnx
from onnx.helper import make_node

from service import Server, problem, scaler, sha256, until
from support import lockstep, make_model, onnxruntime_outputs

FIX = {"kind": "fix", "baseline": scaler(), "candidate": scaler(3)}


def test_the_served_model_is_mended_and_is_a_blob(server):
    run = server.run(**FIX)
    assert (run["kind"], run["passed"], len(run["edits"])) == ("fix", True, 1)
    answer = server.get(f"/v1/runs/{run['id']}/model")
    model = answer.content
    assert run["written"] == {"sha256": sha256(model), "size": len(model), "file_name": "fixed.onnx"}
    assert "fixed.onnx" in answer.headers["Content-Disposition"]
    x = np.linspace(-1, 1, 16, dtype=np.float32).reshape(2, 8)
    np.testing.assert_array_equal(onnxruntime_outputs(onnx.load_from_string(model), {"x": x})["y"], 2 * x.clip(0))
    assert server.run(baseline=scaler(), candidate=f"sha256:{sha256(model)}")["passed"]
    for part in "culprits/0/reproducer", "rows/1/tensor":
        assert "candidate=sha256:" in problem(server.get(f"/v1/runs/{run['id']}/{part}"), 404)


def test_external_data_comes_as_a_zip(server, tmp_path):
    weight = np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32)
    spec = (np.float32, [2, 32])
    for name, alpha in ("a", 0.125), ("b", 0.5):
        nodes = [make_node("MatMul", ["x", "w"], ["h"]), make_node("LeakyRelu", ["h"], ["y"], alpha=alpha)]
        model = make_model(nodes, {"x": spec}, {"y": spec}, {"w": weight})
        onnx.save(model, tmp_path / f"{name}.onnx", save_as_external_data=name == "b", location="b.bin")
    files = {"baseline": tmp_path / "a.onnx", "candidate": tmp_path / "b.onnx", "candidate-data": tmp_path / "b.bin"}
    run = server.run(kind="fix", **files)
    assert run["file_names"] == {"baseline": "a.onnx", "candidate": "b.onnx"}
    answer = server.get(f"/v1/runs/{run['id']}/model")
    assert (answer.headers["Content-Type"], run["written"]["file_name"]) == ("application/zip", "fixed.zip")
    zipfile.ZipFile(io.BytesIO(answer.content)).extractall(tmp_path / "fixed")
    x = {"x": weight[:2]}
    mended, wanted = (onnxruntime_outputs(tmp_path / path, x)["y"] for path in ("fixed/model.onnx", "a.onnx"))
    np.testing.assert_allclose(mended, wanted, rtol=1e-5)


def test_refusals(server):
    assert "command line" in problem(server.post(**FIX, output="fixed.onnx"), 400)
    run = server.run(**FIX | {"candidate": b"not a model"})
    assert run["state"] == "failed"
    assert "written" not in run
    assert "wrote no model" in problem(server.get(f"/v1/runs/{run['id']}/model"), 404)


def test_the_model_is_backed_up_verified_and_removed_with_its_run(tmp_path):
    with Server(tmp_path) as server:
        run = server.run(**FIX | {"candidate": scaler(3, padding=100_000)})
        path, digest = f"/v1/runs/{run['id']}/model", run["written"]["sha256"]
        stored = server.data / "blobs" / digest[:2] / digest
        lockstep("backup", "--data", server.data, tmp_path / "copy", status=0)
        assert sha256((tmp_path / "copy" / stored.relative_to(server.data)).read_bytes()) == digest
    with Server(tmp_path, "--grace", 0) as server:
        assert sha256(server.get(path).content) == digest
        stored.chmod(0o644)
        stored.write_bytes(stored.read_bytes()[::-1])
        assert "damaged" in problem(server.get(path), 422)
        assert digest in lockstep("verify", "--data", server.data, status=1).stdout
    # The uploads and the report alone would fit.
    with Server(tmp_path, "--grace", 0, "--quota", "150K") as server:
        until(lambda: not stored.exists())
        assert server.get(path).status_code == 404

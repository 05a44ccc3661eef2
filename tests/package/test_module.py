"""The Python module, on this machine and through a server. tests/slow/test_package.py has the wheel and torch."""

import os
import pickle
import signal
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import lockstep_onnx
from service import EXAMPLE, Server, endless, until
from support import BINARY, ROOT, make_model, onnxruntime_outputs, report

BASELINE, CANDIDATE, INPUTS = (EXAMPLE / name for name in ("baseline.onnx", "candidate.onnx", "inputs.npz"))
X = np.random.default_rng(0).standard_normal((6, 4)).astype(np.float32)
CHILD = {**os.environ, "PYTHONPATH": str(ROOT / "python"), "LOCKSTEP_BIN": str(BINARY), "no_proxy": "*"}


@pytest.fixture(autouse=True)
def binary(monkeypatch):
    monkeypatch.setenv("LOCKSTEP_BIN", str(BINARY))
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(params=["here", "on a server"])
def where(request):
    return {} if request.param == "here" else {"server": request.getfixturevalue("server").url}


def linear(factor=1.0, name="x"):
    weights = {"w": factor * np.arange(400 * 4, dtype=np.float32).reshape(4, 400) / 400}
    nodes = [helper.make_node("MatMul", [name, "w"], ["y"], "product")]
    return make_model(nodes, {name: (np.float32, ["n", 4])}, ["y"], weights)


@pytest.mark.parametrize("form", [str, Path.read_bytes, onnx.load])
def test_a_report_is_the_commands_whatever_form_the_models_have(where, form):
    got = lockstep_onnx.compare(form(BASELINE), form(CANDIDATE), inputs=dict(np.load(INPUTS)), **where)
    expected = report("compare", BASELINE, CANDIDATE, "--inputs", INPUTS, status=1)
    assert (got.passed, bool(got), got.diagnosis) == (False, False, expected.get("diagnosis"))
    assert (got.summary, got.culprits[0].message) == (expected["summary"], expected["culprits"][0]["message"])
    assert got.outputs[0].pooled.l2 == expected["outputs"][0]["pooled"]["l2"]
    assert pickle.loads(pickle.dumps(got)).summary == got.summary


@pytest.mark.parametrize(
    ("inputs", "rows"),
    [
        (lambda: X, [6]),
        (lambda: (X,), [6]),
        (lambda: {"file": X.tolist()}, [6]),
        (lambda: [X[:4], X[4:]], [4, 2]),
        (lambda: ({"file": X[: k + 1]} for k in range(12)), [1, 2, 3, 4, 5] + [6] * 7),
    ],
)
def test_inputs_are_one_batch_or_an_iterable_of_them(where, inputs, rows):
    model = linear(name="file")
    run = lockstep_onnx.compare(model, model, inputs(), **where)
    assert [sample["values"][0].shape for sample in run.inputs.samples] == [[count, 4] for count in rows]


def test_types_that_numpy_files_lack_arrive_exactly():
    inputs = {"half": X.astype(ml_dtypes.bfloat16), "text": np.array(["é", ""], object)}
    nodes = [helper.make_node("Identity", [name], [f"{name}2"]) for name in inputs]
    expected = {f"{name}2": value for name, value in inputs.items()}
    run = lockstep_onnx.check(make_model(nodes, inputs, expected), inputs=inputs, expected=expected)
    assert (run.verdict, run.warnings) == ("identical", [])


def test_options_are_keywords(where, tmp_path):
    pair = linear(), linear(1.01)
    run = lockstep_onnx.compare(*pair, shape={"x": (3, 4)}, tolerance={"y": (0, 0.02)}, fail_on="outputs", **where)
    assert (run.passed, run.inputs.samples[0]["values"][0].shape) == (True, [3, 4])
    labels = onnxruntime_outputs(pair[0], {"x": X})["y"].argmax(1).tolist()
    options = {"batch": 4, "labels": labels, "require": ["accuracy_drop=0", "l2=0"], "report": tmp_path / "r.xml"}
    run = lockstep_onnx.compare(*pair, X, verbose=True, **options, **where)
    assert [each.met for each in run.requirements] == [True, False]
    assert ElementTree.parse(tmp_path / "r.xml").find(".//testcase[@name='l2=0 (y)']/failure") is not None


def test_files_folders_and_external_data_are_found(where, tmp_path):
    for folder in ("weights", "rows"):
        (tmp_path / folder).mkdir()
    onnx.save(linear(), tmp_path / "m.onnx", save_as_external_data=True, location="weights/" + "w" * 130)
    for k, row in enumerate(X):
        np.save(tmp_path / "rows" / f"{k}.npy", row)
    run = lockstep_onnx.compare(tmp_path / "m.onnx", linear(), {"x": tmp_path / "rows"}, batch=4, **where)
    assert (run.verdict, run.inputs.count) == ("identical", 2)


@pytest.mark.parametrize("external", [False, True])
def test_a_mended_model_computes_what_the_baseline_does(where, tmp_path, external):
    inputs, candidate = dict(np.load(INPUTS)), tmp_path / "candidate.onnx"
    onnx.save(onnx.load(CANDIDATE), candidate, save_as_external_data=external, location="weights", size_threshold=256)
    run = lockstep_onnx.fix(BASELINE, candidate, inputs, output=tmp_path / "mended.onnx", **where)
    assert run.passed and run.edits[0].message
    got, expected = (onnxruntime_outputs(path, inputs)["logits"] for path in (tmp_path / "mended.onnx", BASELINE))
    np.testing.assert_allclose(got, expected, atol=1e-5)
    lockstep_onnx.fix(BASELINE, candidate, inputs, output=tmp_path / "mended.zip", **where)
    assert "model.onnx" in zipfile.ZipFile(tmp_path / "mended.zip").namelist()
    with pytest.raises(lockstep_onnx.LockstepError, match="is an input"):
        lockstep_onnx.fix(BASELINE, candidate, output=tmp_path / ("weights" if external else "candidate.onnx"), **where)


def test_without_a_file_the_mended_model_is_in_the_report(where):
    lockstep_onnx.assert_equivalent(BASELINE, lockstep_onnx.fix(BASELINE, onnx.load(CANDIDATE), **where).model)


def test_a_check_against_onnxruntime(where):
    assert lockstep_onnx.check(linear(), inputs=X, against="onnxruntime", **where).passed


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"inputs": X[:, :3]}, "input 'x' must be float32"),
        ({"atoll": 1}, "atoll"),
        ({"require": "top_1=1"}, "the metrics are"),
        ({"inputs": "absent.npz"}, "absent.npz"),
        ({"inputs": iter(())}, "no batches"),
    ],
)
def test_errors_carry_the_products_message(where, arguments, words):
    with pytest.raises(lockstep_onnx.LockstepError, match=words):
        lockstep_onnx.compare(linear(), linear(), **arguments, **where)


def test_a_server_takes_a_token_and_keeps_the_run(tmp_path):
    with Server(tmp_path) as server:
        token = server.make_token("write")
        with pytest.raises(lockstep_onnx.LockstepError, match="token"):
            lockstep_onnx.compare(BASELINE, CANDIDATE, server=server.url)
        run = lockstep_onnx.compare(BASELINE, CANDIDATE, server=server.url, token=token, project="p", label={"a": 1})
        stored = server.get(f"/v1/runs/{run.id}", token).json()
        assert (stored["project"], stored["labels"]) == ("p", {"a": "1"})


def test_a_report_shows_itself_and_names_stay_text():
    run = lockstep_onnx.compare(linear(name="<b>x"), linear(2, "<b>x"), X.astype(np.float64))
    assert run.culprits[0].message in repr(run)
    assert run._repr_markdown_().startswith("## Lockstep: FAILED")
    assert "".join(ElementTree.fromstring(run._repr_html_()).itertext()) == run.text
    assert "'<b>x'" in run.text


def test_under_pytest_a_failure_shows_the_report_and_not_our_stack(tmp_path):
    (tmp_path / "test_user.py").write_text(
        "from lockstep_onnx import assert_equivalent\n"
        f"def test_same(): assert_equivalent({str(BASELINE)!r}, {str(BASELINE)!r})\n"
        f"def test_other(): assert_equivalent({str(BASELINE)!r}, {str(CANDIDATE)!r})\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "test_user.py"]
    env = CHILD | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    shown = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed" in shown and "AssertionError: FAILED" in shown and "Softmax" in shown
    assert "lockstep_onnx/" not in shown


def test_ctrl_c_stops_the_work_and_leaves_nothing(where, tmp_path, request):
    (tmp_path / "tmp").mkdir()
    (tmp_path / "m.onnx").write_bytes(endless()["model"])
    # A shell starts a background job with SIGINT ignored, and Python then leaves it so.
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    code += f"import lockstep_onnx; m = open('m.onnx', 'rb').read(); lockstep_onnx.compare(m, m, **{where})"
    env = CHILD | {"TMPDIR": str(tmp_path / "tmp")}
    user = subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, env=env, stderr=subprocess.PIPE, text=True)
    server = where and request.getfixturevalue("server")

    def workers():
        return server.workers() if server else Path(f"/proc/{user.pid}/task/{user.pid}/children").read_text().split()

    try:
        until(workers)
        if server:
            until(
                lambda: (
                    server.get("/v1/runs", state="running").json()["runs"][0].get("progress", {}).get("phase")
                    != "starting"
                )
            )
        started = workers()
        assert list((tmp_path / "tmp").iterdir())
        user.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in user.communicate(timeout=60)[1]
    finally:
        user.kill()
    until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in started))
    assert list((tmp_path / "tmp").iterdir()) == []


def test_the_program_has_no_rpath():
    assert "PATH)" not in subprocess.run(["readelf", "-d", BINARY], capture_output=True, text=True, check=True).stdout

"""Runs over HTTP: submitting, waiting, gates, downloads and bad requests."""

import csv
import io
import json
import zipfile
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import helper

from service import EXAMPLE, Server, endless, problem, scaler, sha256, until
from support import FORMATS, MODELS, lockstep, make_model, onnxruntime_outputs, report, save_model

BASELINE, CANDIDATE, INPUTS = (EXAMPLE / name for name in ("baseline.onnx", "candidate.onnx", "inputs.npz"))
GOOD = {"baseline": scaler(), "candidate": scaler(padding=1)}
BAD = {"baseline": scaler(), "candidate": scaler(3)}


@pytest.fixture(scope="module")
def faulty(server):
    return server.run(baseline=BASELINE, candidate=CANDIDATE, inputs=INPUTS)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def test_a_report_outlives_a_restart(tmp_path):
    bert = MODELS / "bert"
    with Server(tmp_path) as first:
        before = first.run(baseline=bert / "base.onnx", candidate=bert / "optimised.onnx", inputs=bert / "inputs.npz")
    assert before["passed"] and len(before["rows"]) == before["row_count"] > 100
    with Server(tmp_path) as second:
        path = f"/v1/runs/{before['id']}"
        assert second.get(path, format="json").json() == before
        assert second.pages(f"{path}/rows", "rows", limit=37) == before.pop("rows")
        assert second.get(path).json() == before


def test_it_reports_what_the_command_line_does(server, faulty):
    local = report("compare", BASELINE, CANDIDATE, "--inputs", INPUTS, status=1)
    for member in ("verdict", "passed", "summary", "outputs", "culprits", "rows"):
        assert faulty[member] == local[member]
    assert faulty["culprits"][0]["candidate"]["nodes"][0]["op_type"] == "Softmax"
    for name in ("rows", "csv"):
        printed = lockstep("compare", BASELINE, CANDIDATE, "--inputs", INPUTS, "--format", name).stdout
        assert server.get(f"/v1/runs/{faulty['id']}", format=name).text.splitlines() == printed.splitlines()


def test_formats(server, faulty):
    def render(name, media_type):
        response = server.get(f"/v1/runs/{faulty['id']}", format=name)
        assert response.headers["Content-Type"].startswith(media_type)
        return response

    assert "Softmax" in render("text", "text/plain").text
    assert "Softmax" in render("markdown", "text/markdown").text
    assert ElementTree.fromstring(render("junit", "application/xml").content).findall(".//failure")
    assert len(list(csv.DictReader(io.StringIO(render("csv", "text/csv").text)))) == faulty["row_count"]
    assert "sandbox" in render("html", "text/html").headers["Content-Security-Policy"]
    assert server.post("?wait=60", format="junit", **GOOD).text.startswith("<?xml")


def test_gate(server):
    assert server.post("?gate=true", **GOOD).status_code == 200
    shut = server.post("?gate=true", **BAD)
    assert "'y'" in problem(shut, 422)
    again = server.get(shut.headers["Location"] + "/gate", format="text")
    assert again.status_code == 422 and "'y'" in again.text
    assert server.post("?gate=true", tolerance="y=0,0.6", fail_on="outputs", **BAD).status_code == 200
    assert server.post("?gate=true", tolerance="y=0,0,1", fail_on="outputs", **BAD).status_code == 200
    assert "candidate" in problem(server.post("?gate=true", baseline=scaler(), candidate=b"no model"), 422).lower()
    assert "gaet" in problem(server.post("?gaet=true", **BAD), 400)


def test_progress_and_cancelling(server):
    running, other, queued = server.start_endless(), server.start_endless(), server.submit(**endless())
    assert 0 <= server.get(running).json()["progress"]["share"] <= 1
    assert server.get(queued, wait=0.05).json()["state"] == "queued"
    assert "still running" in problem(server.get(f"{running}/gate", wait=0), 409)
    for path in (queued, running, running):
        assert server.request("POST", f"{path}/cancel").json()["state"] == "cancelled"
    assert "cancelled" in problem(server.get(f"{running}/gate"), 409)
    assert server.request("DELETE", other).status_code == 204
    problem(server.get(other), 404)
    until(lambda: not server.workers() and not list((server.data / "jobs").iterdir()))
    assert server.get(queued).json()["started_at"] is None
    problem(server.request("POST", f"/v1/runs/{server.run(**GOOD)['id']}/cancel"), 409)


def test_an_einsum_waits_to_run_alone_holds_up_nobody_and_gives_its_model(server):
    before = server.start_endless()
    einsum, after = server.submit(kind="einsum", equation="ab,bc->ac", shape=4), server.submit(**GOOD)
    assert server.get(after, wait=20).json()["state"] == "done"
    assert server.get(einsum).json()["state"] == "queued"
    server.request("POST", f"{before}/cancel")
    assert "disturbed" not in str(server.get(einsum, wait=60).json()["warnings"])
    model = onnx.load_from_string(server.get(f"{einsum}/model").content)
    a, b = np.random.default_rng(0).random((2, 4, 4), np.float32)
    (product,) = onnxruntime_outputs(model, zip([i.name for i in model.graph.input], (a, b), strict=True)).values()
    np.testing.assert_allclose(product, a @ b, rtol=1e-5)
    problem(server.get(f"{after}/model"), 404)


def test_a_rows_tensors_are_onnxruntimes(server, faulty):
    index = next(row["index"] for row in faulty["rows"] if (row["candidate"] or {}).get("kind") == "OUTPUT")
    for side, model in (("baseline", BASELINE), ("candidate", CANDIDATE)):
        response = server.get(f"/v1/runs/{faulty['id']}/rows/{index}/tensor", side=side)
        expected = onnxruntime_outputs(model, np.load(INPUTS))["logits"]
        np.testing.assert_allclose(np.load(io.BytesIO(response.content)), expected, atol=1e-5)
    problem(server.get(f"/v1/runs/{faulty['id']}/rows/{2**32}/tensor"), 404)


def test_a_reproducer_shows_the_fault(server, faulty):
    with zipfile.ZipFile(io.BytesIO(server.get(f"/v1/runs/{faulty['id']}/culprits/0/reproducer").content)) as files:
        inputs = dict(np.load(io.BytesIO(files.read("inputs.npz"))))
        models = [onnx.load_from_string(files.read(f"{side}.onnx")) for side in ("baseline", "candidate")]
    one, other = (next(iter(onnxruntime_outputs(model, inputs).values())) for model in models)
    assert np.abs(one - other).max() > 0.01
    assert "has 1" in problem(server.get(f"/v1/runs/{faulty['id']}/culprits/1/reproducer"), 404)


def test_every_input_format_gives_the_command_lines_result(server):
    series = sorted((FORMATS / "test_data_set_0").glob("input_*.pb"))
    expected = report("trace", FORMATS / "model.onnx", "--inputs", FORMATS / "inputs.npz")["rows"]
    bound = {f"inputs.{name}": npy(value) for name, value in np.load(FORMATS / "inputs.npz").items()}
    files = [*FORMATS.glob("inputs*"), FORMATS / "polygraphy_inputs.json", series]
    for fields in [bound, *({"inputs": file} for file in files)]:
        assert server.run(kind="trace", model=FORMATS / "model.onnx", **fields)["rows"] == expected


def test_samples_may_share_a_file_name(server):
    samples = [("x.npy", npy(np.full((2, 8), value, np.float32))) for value in (-1, -2, 1)]
    assert server.run(inputs=samples[:2], **BAD)["verdict"] == "identical"
    assert server.run(inputs=samples, **BAD)["verdict"] == "different"


def test_external_data(server, tmp_path):
    weight = np.arange(2048, dtype=np.float32)
    model = make_model([helper.make_node("Add", ["x", "w"], ["y"])], {"x": weight}, {"y": weight}, {"w": weight})
    whole = model.SerializeToString()
    (tmp_path / "weights").mkdir()
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights/w.bin")
    shell, data = tmp_path / "m.onnx", ("weights/w.bin", (tmp_path / "weights/w.bin").read_bytes())
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.write(shell, "m.onnx")
        files.writestr(*data)
    for fields in (
        {"candidate": [shell, data]},
        {"candidate-data": data, "candidate": shell},
        {"candidate": shell, "candidate-data": f"sha256:{sha256(data[1])}/weights/w.bin"},
        {"candidate": ("m.zip", archive.getvalue())},
    ):
        assert server.run(baseline=whole, **fields)["verdict"] == "identical"
    assert "weights/w.bin" in server.run(baseline=whole, candidate=shell)["summary"]
    for name in ("../w.bin", "/w.bin", "a/../../w.bin", ".."):
        assert "within its folder" in problem(server.post(baseline=whole, candidate=[shell, (name, b"1")]), 400)


def test_onnxruntime_runs_inside_the_sandbox(server):
    local = report("check", BASELINE, "--inputs", INPUTS, "--against", "onnxruntime")
    if local["state"] == "failed":
        pytest.skip(local["summary"])
    served = server.run(kind="check", model=BASELINE, inputs=INPUTS, against="onnxruntime")
    assert served["passed"] and served["rows"] == local["rows"], served["summary"]


def test_opaque_nodes_run_inside_the_sandbox(server, tmp_path):
    nodes = [helper.make_node("Inverse", ["x"], ["y"], domain="com.microsoft")]
    path = save_model(tmp_path / "model.onnx", make_model(nodes, {"x": (np.float32, [3, 3])}, ["y"]))
    if (probe := lockstep("einsum", "--shape", 2, "--runtime", "onnxruntime", "--repeat", 1)).returncode:
        pytest.skip(probe.stderr)
    served = server.run(kind="trace", model=path)
    assert served["state"] == "done", served["summary"]


def test_blobs_are_stored_once(server):
    content = scaler(7)
    path = f"/v1/blobs/{sha256(content)}"
    reference = {"baseline": f"sha256:{sha256(content)}", "candidate": content}
    assert server.request("HEAD", path).status_code == 404
    assert "not stored" in problem(server.post(**reference), 422)
    assert sha256(b"other") in problem(server.request("PUT", path, data=b"other"), 422)
    assert server.request("PUT", path, data=content).status_code == 201
    assert server.request("HEAD", path).status_code == 200
    assert server.run(**reference)["verdict"] == "identical"
    assert [file.read_bytes() for file in server.data.glob("blobs/*/*")].count(content) == 1


@pytest.mark.parametrize("size", [(10 << 20) - 1, 10 << 20, (12 << 20) + 1])
def test_a_large_upload_is_stored_whole(server, size):
    content = np.random.default_rng(size).bytes(size)
    server.run(kind="trace", model=content)
    assert next(server.data.glob(f"blobs/*/{sha256(content)}")).read_bytes() == content


def test_a_retry_gives_the_same_run(server):
    key = {"Idempotency-Key": "job-1"}
    first, second = (server.post("?wait=60", headers=key, project="retry", **GOOD).json() for _ in range(2))
    assert first == second
    assert first["id"] in problem(server.post(headers=key, project="retry", **BAD), 422)
    assert server.post(headers=key, project="elsewhere", **BAD).json()["id"] != first["id"]
    assert len(server.get("/v1/runs", project="retry").json()["runs"]) == 1


def test_a_named_baseline_supplies_what_the_form_leaves_out(server):
    path, job = "/v1/baselines/main?project=org/app", {"project": "org/app", "baseline-name": "main"}
    files = {"baseline": BASELINE.read_bytes(), "inputs": ("inputs.npz", INPUTS.read_bytes())}
    assert server.request("PUT", path, files=files, data={"atol": 100}).status_code == 200
    assert server.run(candidate=CANDIDATE, **job)["verdict"] == "close"
    strict = server.run(candidate=CANDIDATE, atol=0.001, **job)
    assert strict["verdict"] == "different"
    assert sha256(INPUTS.read_bytes()) in json.dumps(strict["request"])
    assert [found["name"] for found in server.get("/v1/baselines", project="org/app").json()["baselines"]] == ["main"]
    problem(server.post(candidate=CANDIDATE, **{**job, "project": "other"}), 422)
    problem(server.request("PUT", path, files=files, data={"atol": "much"}), 400)
    retry = {"headers": {"Idempotency-Key": "named"}, "candidate": CANDIDATE, **job}
    first = server.run(**retry)
    assert server.request("DELETE", path).status_code == 204
    problem(server.post(candidate=CANDIDATE, **job), 422)
    assert server.run(**retry) == first


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"baseline": b"x"}, "'candidate' is missing"),
        ({**GOOD, "colour": "red"}, "unknown form field 'colour'"),
        ({**GOOD, "atol": "much"}, "atol"),
        ({**GOOD, "atol": "1\0"}, "NUL"),
        ({**GOOD, "kind": "race"}, "race"),
        ({**GOOD, "kind": "trace"}, "does not apply"),
        ({**GOOD, "baseline": "model.onnx"}, "must be an uploaded file"),
        ({**GOOD, "inputs": "x=inputs.npy"}, "must be an uploaded file"),
        ({**GOOD, "reproducer": "folder"}, "only for the command line"),
        ({**GOOD, "report": "a.html"}, "only for the command line"),
        ({**GOOD, "baseline": [BASELINE, CANDIDATE]}, "two models"),
        ({**GOOD, "time-limit": 1e8}, "not raise"),
        ({**GOOD, "memory-limit": "1000T"}, "not raise"),
        ({**GOOD, "project": "a\nb"}, "control character"),
        ({**GOOD, "branch": "b" * 256}, "255"),
        ({**GOOD, "label": [f"key{i}" for i in range(65)]}, "64 labels"),
        ({**GOOD, "baseline-data": ("a/" * 512 + "b", b"1")}, "within its folder"),
    ],
)
def test_a_bad_form_is_refused_and_leaves_nothing(server, fields, words):
    assert words in problem(server.post(**fields), 400)
    assert not list((server.data / "tmp").iterdir())


def test_the_limits_of_a_form(server):
    assert "10000 parts" in problem(server.post(label=["same"] * 9999, **GOOD), 413)
    assert "4 MiB of text" in problem(server.post(label=["x" * (3 << 20)] * 2, **GOOD), 413)
    assert not list((server.data / "tmp").iterdir())


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"", "empty"), (scaler()[:-30], "candidate"), (b"version https://git-lfs.github.com/spec/v1\noid x\n", "lfs")],
    ids=["empty", "truncated", "pointer"],
)
def test_a_bad_model_fails_its_run(server, content, words):
    run = server.run(baseline=scaler(), candidate=("../../<b>.onnx", content))
    assert run["state"] == "failed" and not run["passed"] and words in run["summary"].lower()


def test_requests_that_are_no_forms_or_routes(server):
    problem(server.request("POST", "/v1/runs", json={}), 415)
    cut = b'--edge\r\nContent-Disposition: form-data; name="baseline"; filename="m"\r\n\r\nabc'
    multipart = {"Content-Type": "multipart/form-data; boundary=edge"}
    assert "cut short" in problem(server.request("POST", "/v1/runs", headers=multipart, data=cut), 400)
    problem(server.get("/v2/runs"), 404)
    assert server.request("PUT", "/v1/runs").headers["Allow"] == "POST, GET"
    for query in ("cursor=x", "limit=0", "state=odd", "since=then", "limit=1&limit=2", "branch=%00"):
        problem(server.get(f"/v1/runs?{query}"), 400)


def test_the_viewer_is_served_under_a_strict_policy(server):
    page = server.get("/")
    assert page.headers["Content-Type"].startswith("text/html")
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    problem(server.get("/static/nothing.js"), 404)


def test_rows_give_only_the_fields_asked_for(server):
    run = server.run(baseline=scaler(), candidate=scaler(3))
    path = f"/v1/runs/{run['id']}/rows"
    assert server.get(path, fields="index,metrics.l2,candidate.node.inputs,absent").json()["rows"] == [
        [row["index"], (row["metrics"] or {}).get("l2"), row["candidate"].get("node", {}).get("inputs"), None]
        for row in run["rows"]
    ]
    for fields in "a..b", "index,", ".", "mark'", "Index", ",".join(["index"] * 33):
        assert "'fields'" in problem(server.get(path, fields=fields), 400)

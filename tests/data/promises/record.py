"""Records the promises of the built version in a new folder here. Run it once for each release."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "support"))

from promises import FOLDER, Stage
from service import EXAMPLE, Server, endless, parts, sha256
from support import lockstep, onnxruntime_outputs

PAIR = {"baseline": "@baseline.onnx", "candidate": "@candidate.onnx", "inputs": "@inputs.npz"}
ONE = {"model": "@baseline.onnx", "inputs": "@inputs.npz"}
FORMATS = ["text", "rows", "markdown", "junit", "csv", "html"]

# Of a new run, these members' values are promised. Of the others only the types: wording and figures may improve.
DECISIVE = {
    "status",
    "type",
    "kind",
    "state",
    "verdict",
    "passed",
    "nature",
    "cause",
    "reaches_output",
    "mark",
    "dtype",
}
DECISIVE |= {"name", "op_type", "index", "project", "branch", "commit", "sha256", "diagnosis", "met"}


def loosen(value, name=None):
    if isinstance(value, dict):
        return {member: loosen(inner, member) for member, inner in value.items()}
    if isinstance(value, list):
        return [] if name == "warnings" else [loosen(item) for item in value[:1]]
    if name in DECISIVE or value is None or isinstance(value, bool):
        return value
    return "<text>" if isinstance(value, str) else "<number>"


def fill(server):
    """Runs in every state, a baseline and tokens. Gives the tokens, the ended runs and the queued one."""
    files = {name: EXAMPLE / text[1:] for name, text in PAIR.items()}
    tags = {"project": "demo", "branch": "main", "label": "target=cpu"}
    server.request("PUT", "/v1/baselines/main?project=demo", files=parts(baseline=files["baseline"], atol="1e-4"))
    ended = [
        server.run(**{**files, "candidate": files["baseline"]}, **tags, commit="a")["id"],
        server.run(**files, **tags, commit="b")["id"],
        server.run(baseline=files["baseline"], candidate=b"no model")["id"],
        server.run(kind="einsum", equation="ab->ba", shape=4)["id"],
        server.run(kind="fix", **files)["id"],
    ]
    blocking = server.submit(**endless())
    queued = server.submit(headers={"Idempotency-Key": "kept"}, **files)
    server.get(blocking, wait=0.5)
    server.process.terminate()
    server.get(blocking, wait=0.5)
    ended.append(server.request("POST", f"{blocking}/cancel").json()["id"])
    server.process.wait()
    tokens = {name: server.make_token("admin") for name in ("revoked", "admin")}
    tokens["reader"] = server.make_token("read", "--project", "demo")
    lockstep("token", "revoke", 1, "--data", server.data, status=0)
    return tokens, ended, queued


def stored_steps(ended):
    """Their answers are promised exactly."""
    paths = [f"/v1/runs/{run}" for run in ended] + [f"/v1/runs/{ended[1]}/rows?op_type=Softmax"]
    paths += ["/v1/runs?project=demo&label=target=cpu", "/v1/trend?project=demo&output=logits", "/v1/baselines"]
    return [{"request": f"GET {path}"} for path in paths]


def script_steps(ended, queued):
    blob = sha256((EXAMPLE / "candidate.onnx").read_bytes())
    old = f"/v1/runs/{ended[1]}"
    reads = [f"{queued}?wait=60", f"{old}/culprits/0/reproducer", f"{old}/rows/0/tensor?side=baseline", f"{old}/gate"]
    reads += [f"/v1/runs/{ended[3]}/model", "/healthz", "/metrics", "/", *(f"{old}?format={name}" for name in FORMATS)]
    reads += [f"/v1/runs/{ended[4]}/model", f"{old}/changes", "/v1/culprits?cause=attribute"]
    named = {"project": "demo", "baseline-name": "main", "candidate": f"sha256:{blob}", "tolerance": "logits=9,0,0.1"}
    compare = "compare baseline.onnx candidate.onnx --inputs inputs.npz"
    return [
        *({"request": f"GET {path}"} for path in reads),
        *({"request": "GET /v1/runs", "token": token} for token in ("reader", "revoked", "none")),
        {"request": "POST /v1/runs", "form": ONE, "headers": {"Idempotency-Key": "kept"}},
        {"request": f"PUT /v1/blobs/{blob}", "body": "candidate.onnx"},
        {"request": f"HEAD /v1/blobs/{blob}"},
        {"request": "POST /v1/runs?gate=true", "form": named},
        {"request": "POST /v1/runs?wait=60", "form": {**PAIR, "atol": "1e-4", "rtol": "1e-4", "commit": "c"}},
        {"request": "GET {run}/rows?limit=1&mark=~&sort=index&min_error=0"},
        {"request": "GET /v1/runs?limit=1&verdict=different&state=done&since=2020-01-01"},
        {"request": "POST {run}/cancel"},
        {"request": "DELETE {run}"},
        {"request": "GET {run}"},
        {"request": "POST /v1/runs?wait=60", "form": {"kind": "check", **ONE, "expected": "@expected.npz"}},
        {"request": "POST /v1/runs?wait=60", "form": {"kind": "trace", **ONE}},
        {"request": "POST /v1/runs", "form": {"baseline": "@baseline.onnx"}},
        {"command": f"{compare} --format json --threads 1 --memory-limit 1G"},
        {"command": f"{compare} --atol 9 --rtol 0 --align sequence --format rows"},
        {"command": f"{compare} --require no-fault --require kl=0.01 --format json"},
        {"command": "fix baseline.onnx candidate.onnx --inputs inputs.npz --output fixed.onnx --format json"},
        {"command": f"{compare} --mode nodes --format json"},
        {"command": "compare -m1 baseline.onnx -m2 baseline.onnx -m execute -c 80"},
        {"command": "compare baseline.onnx missing.onnx"},
        {"command": "check baseline.onnx --inputs inputs.npz --references expected.npz --format json"},
        {"command": "trace baseline.onnx --inputs inputs.npz --save saved.npz --all --format json"},
        {"command": "einsum ab->ba --shape 4 --format json"},
        {"command": "token list --data {data}"},
        {"command": "verify --data {data}"},
        {"command": "backup copy --data {data}"},
    ]


def record(release, scratch):
    shutil.copytree(EXAMPLE, release / "files")
    outputs = onnxruntime_outputs(EXAMPLE / "baseline.onnx", np.load(EXAMPLE / "inputs.npz"))
    np.savez(release / "files" / "expected.npz", **outputs)
    with Server(release, "--workers", 1) as server:
        tokens, ended, queued = fill(server)
    server.log_file.unlink()

    shutil.copytree(release, scratch, dirs_exist_ok=True)
    with Server(scratch) as server:
        stage = Stage(server, scratch, tokens)
        steps = [{**step, "expect": stage.play(step)} for step in stored_steps(ended)]
        steps += [{**step, "expect": loosen(stage.play(step))} for step in script_steps(ended, queued)]
    lines = ",\n".join(map(json.dumps, steps))
    (release / "steps.json").write_text(f'{{"tokens": {json.dumps(tokens)}, "steps": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(FOLDER / lockstep("--version").stdout.split()[1], Path(folder))

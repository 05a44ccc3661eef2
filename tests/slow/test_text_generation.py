"""`--generate` on SmolLM2."""

import json
import subprocess

import numpy as np
import onnx
import onnxruntime

from support import report
from trained import CACHE, HERE, exporting_python

PROMPTS = [[504, 3575, 282, 4649, 314], [6403, 1980, 253]]
LENGTH = 32


def smollm():
    path = CACHE / "models" / "smollm.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([exporting_python(), HERE / "export_smollm.py", path], check=True)
    return path


def plain_loop(session, prompt):
    cache = {value.name: np.zeros((1, 3, 0, 64), np.float32) for value in session.get_inputs()[3:]}
    text, seen = list(prompt), 0
    for _ in range(LENGTH):
        feed = {
            "input_ids": [text[seen:]],
            "attention_mask": [[1] * len(text)],
            "position_ids": [range(seen, len(text))],
        }
        logits, *present = session.run(None, {name: np.array(value) for name, value in feed.items()} | cache)
        cache, seen = dict(zip(cache, present, strict=True)), len(text)
        text.append(int(logits[0, -1].argmax()))
    return text[len(prompt) :]


def with_a_fault_in_the_cache(path, target):
    """Scales one layer's cached values, of which a prompt has none."""
    model, name = onnx.load(path), "past_key_values.7.value"
    for node in model.graph.node:
        node.input[:] = ["scaled" if given == name else given for given in node.input]
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1.05), "gain"))
    model.graph.node.insert(0, onnx.helper.make_node("Mul", [name, "gain"], ["scaled"], "planted"))
    onnx.save(model, target)
    return target


def test_the_tokens_are_onnxruntimes_and_a_fault_in_cached_steps_is_named(tmp_path):
    paths = smollm(), with_a_fault_in_the_cache(smollm(), tmp_path / "faulty.onnx")
    (tmp_path / "p.jsonl").write_text("".join(json.dumps({"input_ids": prompt}) + "\n" for prompt in PROMPTS))
    run = report("compare", *paths, "--inputs", tmp_path / "p.jsonl", "--generate", LENGTH, status=1, timeout=900)
    for side, path in zip(["baseline", "candidate"], paths, strict=True):
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        assert run["generation"][side] == [plain_loop(session, prompt) for prompt in PROMPTS]
    assert run["outputs"][0]["pooled"]["abs"] == 0
    assert [[node["name"] for node in culprit["candidate"]["nodes"]] for culprit in run["culprits"]] == [["planted"]]
    assert run["culprits"][0]["sample_label"].startswith("cached step")

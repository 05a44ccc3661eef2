"""Runs one peer through its Python interface, for debuggers.py and cures.py.

    python peer.py TOOL ARGUMENT...

The last line is JSON, with the CPU time of the work alone: starting Python and importing the tool are left out.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

os.environ["NNCF_CI"] = "1"  # turns its telemetry off


class SingleThreadSession(onnxruntime.InferenceSession):
    """The threads of a session spin while they wait, which would count as the peer's CPU time."""

    def __init__(self, model, sess_options=None, *args, **kwargs):
        sess_options = sess_options or onnxruntime.SessionOptions()
        sess_options.intra_op_num_threads, sess_options.log_severity_level = 1, 3
        super().__init__(model, sess_options, *args, **kwargs)


def polygraphy(baseline, candidate, inputs):
    """In one process, which spares the JSON file that its command line needs between two models."""
    from polygraphy.backend.onnx import BytesFromOnnx, ModifyOutputs, OnnxFromPath
    from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
    from polygraphy.comparator import Comparator, RunResults, SimpleCompareFunc
    from polygraphy.constants import MARK_ALL

    def work():
        arrays, results = np.load(inputs), RunResults()
        for path in (baseline, candidate):
            model = ModifyOutputs(OnnxFromPath(path), outputs=MARK_ALL)()
            feeds = {value.name: arrays[value.name] for value in model.graph.input if value.name in arrays}
            runner = OnnxrtRunner(SessionFromOnnx(BytesFromOnnx(model)), name=path)
            results.extend(Comparator.run([runner], data_loader=[feeds]))
        Comparator.compare_accuracy(results, compare_func=SimpleCompareFunc(atol=1e-3, rtol=1e-3))
        return {"compared": len(set(results[baseline][0].keys()) & set(results[candidate][0].keys()))}

    return work


def qdq_loss_debug(baseline, candidate, inputs):
    from onnxruntime.quantization import qdq_loss_debug as debug

    def activations(path):
        with tempfile.TemporaryDirectory() as folder:
            debug.modify_model_output_intermediate_tensors(path, Path(folder, "all.onnx"))
            return debug.collect_activations(str(Path(folder, "all.onnx")), [dict(np.load(inputs))])

    def work():
        matches = debug.create_activation_matching(activations(candidate), activations(baseline))
        weights = debug.compute_weight_error(debug.create_weight_matching(baseline, candidate))
        return {"compared": len(debug.compute_activation_error(matches)) + len(weights)}

    return work


def autocast(baseline, inputs, output):
    from modelopt.onnx.autocast import convert_to_mixed_precision

    return lambda: onnx.save(convert_to_mixed_precision(baseline, keep_io_types=True, calibration_data=inputs), output)


def single_rows(inputs):
    arrays = dict(np.load(inputs))
    count = len(next(iter(arrays.values())))
    return [{name: array[k : k + 1] for name, array in arrays.items()} for k in range(count)]


def nncf_quantise(baseline, inputs, output):
    import nncf

    return lambda: onnx.save(nncf.quantize(onnx.load(baseline), nncf.Dataset(single_rows(inputs))), output)


def nncf_accuracy_control(baseline, inputs, output, bound):
    """The metric is 1 less the relative L2 error of the first output, since NNCF wants more to be better."""
    import nncf

    def work():
        rows, session = single_rows(inputs), SingleThreadSession(baseline)
        expected = [session.run(None, row)[0] for row in rows]

        def validate(model, indices):
            session = SingleThreadSession(model.SerializeToString())
            pairs = [(session.run(None, rows[k])[0], expected[k]) for k in indices]
            errors, norms = np.array([(np.linalg.norm(got - own), np.linalg.norm(own)) for got, own in pairs]).T
            return 1 - float(np.linalg.norm(errors) / np.linalg.norm(norms)), (1 - errors / norms).tolist()

        data = nncf.Dataset(range(len(rows)), rows.__getitem__)
        model = nncf.quantize_with_accuracy_control(onnx.load(baseline), data, data, validate, max_drop=float(bound))
        onnx.save(model, output)

    return work


def main():
    tools = (polygraphy, qdq_loss_debug, autocast, nncf_quantise, nncf_accuracy_control)
    onnxruntime.InferenceSession = SingleThreadSession
    work = {tool.__name__: tool for tool in tools}[sys.argv[1]](*sys.argv[2:])
    start = time.process_time()
    result = work() or {}
    print("\n" + json.dumps(result | {"cpu": time.process_time() - start}))


if __name__ == "__main__":
    main()

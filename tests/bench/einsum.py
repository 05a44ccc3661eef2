"""The einsum plan beside numpy and onnxruntime, with equal threads."""

import json
import os
import statistics
import sys
import timeit

import measure

CASES = [("abc,cd->abd", 30), ("abc,cd->abd", 100), ("bsnh,btnh->bnts", 32), ("bac,cd,def->ebc", 30)]
NUMBER, REPEAT = 1, 200  # single calls, so that the best has run undisturbed


def time_peer(peer, equation, size, threads):
    """Runs in a process of its own, so that one library's idle threads do not spin beside the other's."""
    os.environ["OPENBLAS_NUM_THREADS"] = str(threads)
    import numpy as np
    import onnxruntime
    from onnx import TensorProto, helper

    rng = np.random.default_rng(0)
    terms = equation.split("->")[0].split(",")
    inputs = {f"X{k}": rng.standard_normal([size] * len(term), np.float32) for k, term in enumerate(terms)}
    if peer == "numpy":
        return best_time(lambda: np.einsum(equation, *inputs.values(), optimize=True))
    declared = [helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape) for name, x in inputs.items()]
    node = helper.make_node("Einsum", list(inputs), ["Y"], equation=equation)
    graph = helper.make_graph([node], "einsum", declared, [helper.make_tensor_value_info("Y", TensorProto.FLOAT, None)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return best_time(lambda: session.run(None, inputs))


def best_time(call):
    timeit.timeit(call, number=100)
    return min(timeit.repeat(call, number=NUMBER, repeat=REPEAT)) / NUMBER


def time_plan(equation, size, threads):
    # Both of the evaluator's forms are the plan, so no time goes on plain loops.
    options = ["--shape", size, "--threads", threads, "--number", NUMBER, "--repeat", REPEAT, "--runtime", "evaluator"]
    timings = measure.run_once([measure.BINARY, "einsum", equation, *options, "--format", "json"]).report["timings"]
    return next(timing["min_exec"] for timing in timings if timing["dec"] == "einsum")


def einsum(_):
    """The einsum plan beside numpy.einsum(optimize=True) and onnxruntime."""
    for threads in sorted({1, measure.CORES}):
        columns, ratios = {}, []
        for equation, size in CASES:
            times = {
                peer: float(
                    measure.run_once([sys.executable, __file__, json.dumps([peer, equation, size, threads])]).output
                )
                for peer in ("numpy", "onnxruntime")
            }
            plan = time_plan(equation, size, threads)
            ratios.append(min(times.values()) / plan)
            cells = {label: f"{1000 * seconds:.3g} ms" for label, seconds in {**times, "Lockstep": plan}.items()}
            columns[f"`{equation}`, {size}"] = cells | {"The better peer / Lockstep": f"{ratios[-1]:.2f}"}
        measure.print_table(columns, f"Threads: {threads}")
        print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.2f}\n")


if __name__ == "__main__":
    print(time_peer(*json.loads(sys.argv[1])))

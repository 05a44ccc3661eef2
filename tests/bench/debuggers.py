"""Lockstep beside the tools that compare every intermediate result, on conversions that share no nodes."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import conversions
import measure


def pairs(args):
    for name, conversion, count in conversions.PAIRS:
        if args.families and name not in args.families:
            continue
        if (args.trained / name / f"{conversion}.onnx").exists():
            yield name, conversion, count
        else:
            print(f"Left out, since it was not exported: {name}, {conversion}.\n")


def peer_cells(label, tool, files, ours, runs):
    try:
        cost = min((measure.peer_tool(sys.executable, tool, *files) for _ in range(runs)), key=lambda cost: cost.cpu)
    except RuntimeError as error:
        print(f"{label} failed: {error}", file=sys.stderr)
        return {label: "fails", f"{label} / Lockstep": ""}
    return {
        label: f"{cost.cpu:.3g} s, {cost.peak:.0f} MiB, {cost.report['compared']} tensors",
        f"{label} / Lockstep": ", ".join(f"{cost.cpu / own.cpu:.1f}" for own in ours),
    }


def debuggers(args):
    """Trained conversions beside Polygraphy and onnxruntime's debugger: CPU time on one thread, and peak memory."""

    def column(family, conversion, inputs):
        models = family / "base.onnx", family / f"{conversion}.onnx"
        command = "compare", *models, "--inputs", inputs, "--threads", 1
        ours = [measure.lockstep_cpu(*command, *more, runs=args.runs) for more in (["--harm-trials", 0], [])]
        cells = {
            label: f"{cost.cpu:.3g} s, {cost.peak:.0f} MiB"
            for label, cost in zip(("Lockstep, --harm-trials 0", "Lockstep, whole"), ours, strict=True)
        }
        cells |= peer_cells("Polygraphy", "polygraphy", [*models, inputs], ours, args.peer_runs)
        if conversion != "qdq":
            return cells | {"qdq_loss_debug": "does not apply", "qdq_loss_debug / Lockstep": ""}
        return cells | peer_cells("qdq_loss_debug", "qdq_loss_debug", [*models, inputs], ours, args.peer_runs)

    columns = {}
    with tempfile.TemporaryDirectory() as folder:
        inputs = Path(folder, "rows.npz")
        for name, conversion, count in pairs(args):
            np.savez(inputs, **conversions.rows_of(args.trained / name, count))
            columns[f"{name} {conversion}, {count} rows"] = column(args.trained / name, conversion, inputs)
    measure.print_table(columns)

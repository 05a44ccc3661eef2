"""Prints the time and memory that it takes to refuse each hostile file."""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))

from hostile import CAPS, CASES
from measure import lockstep, print_table


def refuse(folder, model, inputs):
    options = [f"--{name}={value}" for name, value in CAPS.items()]
    (folder / "model").write_bytes(model)
    if inputs:
        (folder / "inputs").write_bytes(inputs)
        options += ["--inputs", folder / "inputs"]
    return lockstep("compare", folder / "model", folder / "model", *options, runs=1, status=2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        costs = {name: refuse(Path(scratch), model, inputs) for name, (model, inputs, _) in CASES.items()}
    print_table(
        {
            "Seconds": {name: f"{cost.seconds:.2f}" for name, cost in costs.items()},
            "Peak MiB": {name: f"{cost.peak:.0f}" for name, cost in costs.items()},
        }
    )

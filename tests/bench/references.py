"""Times checks against reference tensors, in CPU seconds on one thread: python tests/bench/references.py"""

import resource
import tempfile
from pathlib import Path

import numpy as np

from measure import BINARY, print_table, run_once
from models import inputs_path, model_path

REFERENCES = 500
RUNS = 3


def timed(*args):
    """The least CPU time of a few runs, and the report."""
    times = []
    for _ in range(RUNS):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        cost = run_once([BINARY, *args, "--threads", 1, "--format", "json"])
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return min(times), cost.report


def write_references(run, folder):
    """BERT's activations in order, under other names and with another runtime's worth of rounding noise."""
    run_once([BINARY, "trace", *run, "--all", "--save", folder / "all.npz"])
    rng = np.random.default_rng(0)
    results = [
        value for value in np.load(folder / "all.npz").values() if value.dtype == np.float32 and value.size > 10000
    ]
    chosen = (results[k * len(results) // REFERENCES] for k in range(REFERENCES))
    noisy = {
        f"hook{k}": value * (1 + 1e-6 * rng.standard_normal(value.shape, np.float32)) for k, value in enumerate(chosen)
    }
    np.savez(folder / "references.npz", **noisy)
    return folder / "references.npz"


def main():
    run = model_path("bert"), "--inputs", inputs_path("bert")
    with tempfile.TemporaryDirectory() as folder:
        references = write_references(run, Path(folder))
        trace, _ = timed("trace", *run)
        best, report = timed("check", *run, "--references", references, "--best-only")
        agreeing = sum(each["status"] == "agrees" for each in report["references"])
        every, report = timed("check", *run, "--references", references)
    pairs = sum(match["n"] for match in report["matches"])
    cells = {
        "trace": f"{trace:.2f} s",
        f"`--best-only`, {agreeing} of {REFERENCES} agreeing": f"{best:.2f} s, {best / trace:.1f} times a trace",
        f"all {len(report['matches'])} pairs": f"{every:.2f} s, {pairs / every / 1e9:.1f} billion element pairs/s",
    }
    print_table({"BERT-base, 128 tokens": cells})


if __name__ == "__main__":
    main()

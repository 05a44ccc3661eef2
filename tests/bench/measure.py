"""Timing processes, watching their memory, and printing tables."""

import json
import os
import re
import resource
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

BINARY = Path(os.environ.get("LOCKSTEP_BIN", Path(__file__).resolve().parents[2] / "build/lockstep")).resolve()
CORES = len(os.sched_getaffinity(0))


@dataclass
class Cost:
    seconds: float
    peak: float  # MiB resident, mapped files included
    private: float  # MiB of that which is not mapped from files
    output: str
    cpu: float = 0  # seconds, the system's included

    @property
    def report(self):
        return json.loads(self.output)


def watch(process, interval):
    """The peaks of a process's memory. Linux keeps none for the private part, so that is sampled."""
    peak = private = 0
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        sizes = {key: int(size) / 1024 for key, size in re.findall(r"(\w+):\s+(\d+) kB", status)}
        peak = max(peak, sizes.get("VmHWM", 0))
        private = max(private, sizes.get("RssAnon", 0) + sizes.get("RssShmem", 0))
        time.sleep(interval)
    return peak, private


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_once(command, statuses=(0,), interval=None):
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        started, cpu = time.perf_counter(), children_cpu()
        process = subprocess.Popen([str(word) for word in command], stdout=out, stderr=errors)
        memory = watch(process, interval) if interval else (0, 0)
        process.wait()
        seconds = time.perf_counter() - started
        out.seek(0)
        errors.seek(0)
        if process.returncode not in statuses:
            raise RuntimeError(f"{process.args} gave {process.returncode}: {(out.read() + errors.read())[-2000:]}")
        return Cost(seconds, *memory, out.read(), children_cpu() - cpu)


def lockstep(*args, runs, status=0):
    """With the full report. Memory is watched in a run of its own, since sampling it takes a core."""
    command = [BINARY, *args, "--format", "json"]
    cost = run_once(command, [status], interval=0.001)
    cost.seconds = min((run_once(command, [status]).seconds for _ in range(runs)), default=cost.seconds)
    return cost


def lockstep_cpu(*args, runs):
    """The run that takes the least CPU time, whatever its verdict."""
    costs = [run_once([BINARY, *args, "--format", "json"], (0, 1), interval=0.005) for _ in range(runs)]
    return min(costs, key=lambda cost: cost.cpu)


def peer_tool(python, tool, *args):
    """One of peer.py, with the CPU time that it reports."""
    single = "OMP_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=1"
    cost = run_once(["env", *single, python, Path(__file__).with_name("peer.py"), tool, *args], interval=0.02)
    cost.output = cost.output.splitlines()[-1]
    cost.cpu = cost.report["cpu"]
    return cost


def peer(*commands, runs, statuses=(0,)):
    """The commands one after another."""

    def once():
        costs = [run_once(command, statuses, interval=0.02) for command in commands]
        peak, private = max(cost.peak for cost in costs), max(cost.private for cost in costs)
        return Cost(sum(cost.seconds for cost in costs), peak, private, costs[-1].output)

    return min((once() for _ in range(runs)), key=lambda cost: cost.seconds)


def print_table(columns, corner=""):
    """`columns` maps each heading to its cells by row label."""
    print(f"| {corner} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for label in next(iter(columns.values())):
        print(f"| {label} | {' | '.join(str(cells[label]) for cells in columns.values())} |", flush=True)

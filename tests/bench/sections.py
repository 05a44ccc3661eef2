"""Times lockstep beside its peers, and prints Markdown tables. Run it on a quiet machine.

Times are for whole processes, in seconds: the best of several runs, with the files in the page cache.
"""

import argparse
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import comparison
import cures
import debuggers
import decoder
import einsum
import measure


def evaluator(args):
    """The evaluator alone, beside onnxruntime with its optimisations off."""
    names = args.models if args.models != MODELS else []
    subprocess.run([sys.executable, Path(__file__).with_name("evaluator.py"), *names], check=True)


SECTIONS = {
    "peers": comparison.peers,
    "evaluator": evaluator,
    "faults": comparison.faults,
    "threads": comparison.threads,
    "scaling": comparison.scaling,
    "memory": comparison.memory,
    "decoder": decoder.decoder,
    "http": comparison.http,
    "einsum": einsum.einsum,
}
TRAINED_SECTIONS = {"debuggers": debuggers.debuggers, "goals": cures.goals, "cures": cures.cures}
SECTIONS |= TRAINED_SECTIONS
MODELS = ["resnet50", "minilm", "bert"]


def describe_machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2**30
    packages = ", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "numpy", "polygraphy", "onnx-array-api"))
    print(f"{processor[1] if processor else os.uname().machine}, {measure.CORES} cores, {memory:.0f} GiB; {packages}.")


def main():
    listing = "\n".join(f"  {name:10}{section.__doc__.splitlines()[0]}" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(
        "tests/bench/run",
        description=__doc__,
        epilog=f"sections:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="all by default")
    parser.add_argument("--models", nargs="+", default=MODELS, choices=[*MODELS, "mobilenetv2"])
    parser.add_argument("--runs", type=int, default=5, help="of each lockstep command (default 5)")
    parser.add_argument("--peer-runs", type=int, default=2, help="of each peer (default 2)")
    parser.add_argument(
        "--trained",
        type=Path,
        help=f"for {' and '.join(TRAINED_SECTIONS)}: the output of tests/corpus/trained/export.py",
    )
    parser.add_argument("--families", nargs="+", help="only these of its folders")
    parser.add_argument("--keep", type=Path, help="a folder for the models that cures and decoder write")
    args = parser.parse_args()
    if not args.trained and TRAINED_SECTIONS.keys() & args.sections:
        parser.error(f"{' and '.join(TRAINED_SECTIONS)} need --trained")
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(sorted(unknown))}")
    if not measure.BINARY.exists():
        parser.error(f"build {measure.BINARY} first, or set LOCKSTEP_BIN")
    describe_machine()
    for name in args.sections or [name for name in SECTIONS if args.trained or name not in TRAINED_SECTIONS]:
        print(f"\n### {SECTIONS[name].__doc__.splitlines()[0].rstrip('.')}\n", flush=True)
        SECTIONS[name](args)


if __name__ == "__main__":
    main()

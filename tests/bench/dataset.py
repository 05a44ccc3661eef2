"""A ResNet-18 pair on a large set of images, beside plainly running both: python tests/bench/dataset.py

Times are CPU seconds on one thread.
"""

import argparse
import resource
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from onnx import numpy_helper

from measure import BINARY, print_table, run_once
from models import model_path

BATCH, IMAGE = 8, (3, 224, 224)


def timed(command, **how):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    cost = run_once(command, **how)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cost.seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return cost


def write_images(path, count):
    images = np.lib.format.open_memmap(path, "w+", np.float32, (count, *IMAGE))
    rng = np.random.default_rng(0)
    for image in images:
        rng.standard_normal(dtype=np.float32, out=image)
    return images


def compare(pair, path, count):
    write_images(path, count).flush()
    options = "--inputs", path, "--batch", BATCH, "--threads", 1, "--require", "no-fault", "--format", "json"
    cost = timed([BINARY, "compare", *pair, *options], statuses=(0, 1), interval=0.02)
    assert cost.report["outputs"][0]["pooled"]["vectors"] == count
    return cost


def plain(pair, folder, count):
    batch = folder / "batch.pb"
    batch.write_bytes(numpy_helper.from_array(write_images(folder / "batch.npy", BATCH)).SerializeToString())
    return sum(timed([BINARY.parent / "tests/evaluate", 1, count // BATCH, model, batch]).seconds for model in pair)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="a baseline and a candidate; by default ResNet-18 and its int8")
    parser.add_argument("--images", type=int, default=2000)
    args = parser.parse_args()
    pair = args.models or [model_path("resnet18"), model_path("resnet18", "int8")]
    subprocess.run(["ninja", "--quiet", "-C", BINARY.parent, "tests/evaluate"], check=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small, large = (compare(pair, folder / "images.npy", count) for count in (args.images // 10, args.images))
        seconds = plain(pair, folder, args.images)
    cells = {
        "time": f"{large.seconds:.0f} s, {large.seconds / seconds:.2f} times the {seconds:.0f} s of running both",
        "private memory": f"{large.private:.0f} MiB, {large.private / small.private:.2f} times that of a tenth of them",
    }
    print_table({f"{args.images} images": cells})


if __name__ == "__main__":
    main()

"""Trained models from Hugging Face, exported at first need and kept in the user's cache."""

import functools
import os
import subprocess
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "lockstep"
NAMES = ["minilm", "resnet50", "gpt2", "t5", "vit", "whisper", "piper"]


@functools.cache
def exporting_python():
    python = CACHE / "venv-torch" / "bin" / "python"
    if not python.exists():
        venv.create(python.parent.parent, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", HERE / "requirements-export.txt"], check=True)
    return python


def trained_model(name):
    """The paths of the model and of its inputs."""
    folder = CACHE / "models" / name
    if not (folder / "inputs.npz").exists():
        subprocess.run([exporting_python(), HERE / "export.py", folder.parent, name], check=True)
    return folder / "model.onnx", folder / "inputs.npz"

"""The Python package as users install it. Each way builds the program anew."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from service import EXAMPLE
from support import BINARY, ROOT
from trained import HERE, exporting_python

# Runs where the package is installed, beside the example.
USE = """
import socket, subprocess, sys, time
from pathlib import Path
import lockstep_onnx

command = Path(sys.executable).with_name("lockstep")
done = subprocess.run([command, "compare", "baseline.onnx", "candidate.onnx"], capture_output=True, text=True)
assert done.returncode == 1 and "Softmax" in done.stdout, done
subprocess.run([command, "check", "baseline.onnx", "--against", "onnxruntime"], check=True)
assert "Softmax" in lockstep_onnx.compare("baseline.onnx", "candidate.onnx", "inputs.npz").culprits[0].message
assert Path(lockstep_onnx.__file__).with_name("py.typed").exists()

with socket.create_server(("127.0.0.1", 0)) as free:
    port = free.getsockname()[1]
server = subprocess.Popen([command, "serve", "--listen", f"127.0.0.1:{port}", "--data", "data"])
try:
    while server.poll() is None and socket.socket().connect_ex(("127.0.0.1", port)):
        time.sleep(0.1)
    assert lockstep_onnx.check("baseline.onnx", against="onnxruntime", server=f"http://127.0.0.1:{port}").passed
finally:
    server.terminate()
    server.wait()
"""
PLAIN = {"PATH": "/usr/bin:/bin", "HOME": "/nonexistent"}


def run(*command, **popen):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **popen).stdout


def install_and_use(folder, source):
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", "--quiet", source, "onnxruntime")
    run(folder / "venv/bin/python", "-c", USE, cwd=folder, env=PLAIN)
    (program,) = folder.glob("venv/lib/*/site-packages/lockstep_onnx/bin/lockstep")
    paths = re.findall(r"R\w*PATH\).*\[(.*)\]", run("readelf", "-d", program))
    assert [path for path in ":".join(paths).split(":") if path.startswith("/")] == []


@pytest.fixture(scope="module")
def wheel():
    return Path(run(ROOT / "deploy" / "build-wheel").splitlines()[-1])


def test_the_wheel(tmp_path, wheel):
    print(f"\n{wheel.name}: {wheel.stat().st_size / 1e6:.1f} MB")
    assert "py3-none-manylinux" in wheel.name and wheel.stat().st_size < 25e6
    assert any("libopenblas" in name for name in zipfile.ZipFile(wheel).namelist())
    install_and_use(tmp_path, wheel)


def test_the_wheel_has_the_licence_of_each_library(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        texts = {name.split("/licenses/")[1]: archive.read(name).decode() for name in names if "/licenses/" in name}
    libraries = [name for name in names if re.search(r"\.libs/lib", name)]
    assert len(texts["SOURCES"].splitlines()) == len(libraries) + 1  # libarchive is linked in
    assert all(f"{line.split(':')[0]}.txt" in texts for line in texts["SOURCES"].splitlines())
    assert "LGPL" in texts["libmicrohttpd12.txt"]
    assert "GNU LESSER GENERAL PUBLIC LICENSE" in texts["common-licenses/LGPL-2.1"]


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("debootstrap"), reason="it needs root, and debootstrap")
def test_the_wheel_in_a_fresh_debian(tmp_path, wheel):
    root = tmp_path / "root"
    run("debootstrap", "--variant=minbase", "--include=python3-venv", "bookworm", root)
    shutil.copytree(EXAMPLE, root / "home/user")
    run(sys.executable, "-m", "pip", "download", "--quiet", "--dest", root / "wheels", wheel, "onnxruntime")
    (root / "use.py").write_text(USE)
    steps = """cd /home/user && ! command -v gcc && python3 -m venv venv &&
        venv/bin/pip install --quiet --no-index --find-links /wheels 'lockstep-onnx[onnxruntime]' &&
        venv/bin/python /use.py"""
    run("unshare", "--mount", "--fork", f"--root={root}", "--mount-proc", "sh", "-c", steps, env=PLAIN)


def test_installing_from_git(tmp_path):
    install_and_use(tmp_path, f"git+file://{ROOT}")


def test_a_torch_module_is_recorded_and_the_first_that_departs_is_named():
    env = os.environ | {"PYTHONPATH": str(ROOT / "python"), "LOCKSTEP_BIN": str(BINARY)}
    run(exporting_python(), HERE / "torch_user.py", env=env)

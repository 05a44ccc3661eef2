"""--worker-launcher against a real one-node Slurm, which this test starts on loopback. It needs root."""

import ctypes
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from service import Server, endless, scaler, until
from support import make_model
from trials import processes_within

LAUNCHER = "srun --quiet -n1 -c $JOB_THREADS --mem ${JOB_MEMORY_MB}M -t $JOB_MINUTES"
SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=1 RealMemory=2000
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@contextmanager
def network_of_its_own():
    """Slurm and srun listen on every interface, so they get a network that has only loopback."""
    libc, new_network = ctypes.CDLL(None), 0x40000000
    with open("/proc/thread-self/ns/net") as usual:
        assert libc.unshare(new_network) == 0
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            # Slurm resolves no IPv4 address while 127.0.0.1 is the only one.
            subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
            yield
        finally:
            libc.setns(usual.fileno(), new_network)


@pytest.fixture(scope="module")
def slurm():
    """Runs a Slurm command, and gives its output's words."""
    if os.geteuid() or not all(map(shutil.which, ["ip", "munged", "slurmctld", "slurmd", "srun"])):
        pytest.skip("it needs root, and the packages of deploy/packages-slurm.txt")
    with network_of_its_own(), ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        host = socket.gethostname().split(".")[0]
        (folder / "slurm.conf").write_text(SETTINGS.format(host=host, folder=folder))
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(folder / "slurm.conf"))

        def start(*command):
            daemon = stack.enter_context(subprocess.Popen(command, cwd=folder))
            stack.callback(daemon.terminate)

        def ask(*command):
            return subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()

        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        start("munged", "--foreground", *(f"--{flag}={folder}/munge.{end}" for flag, end in files.items()))
        until((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        until(lambda: ask("sinfo", "-h", "-o", "%t") == ["idle"])
        yield ask


@pytest.fixture
def cluster(slurm, tmp_path):
    with Server(tmp_path, "--worker-launcher", LAUNCHER, "--memory-limit", "256M", "--time-limit", 100) as server:
        yield server
    until(lambda: not slurm("squeue", "-h") and not processes_within(server.data))


def test_a_run_and_its_reproducer(cluster):
    run = cluster.run(baseline=scaler(), candidate=scaler(3))
    assert run["verdict"] == "different" and run["rows"]
    assert cluster.get(f"/v1/runs/{run['id']}/culprits/0/reproducer").content.startswith(b"PK")


def test_cancelling_withdraws_a_running_and_a_pending_job(cluster, slurm):
    running = cluster.start_endless()
    assert slurm("squeue", "-h", "-o", "%T %c %m %l") == ["RUNNING", "1", "576M", "3:00"]
    pending = cluster.submit(**endless())
    until(lambda: "PENDING" in slurm("squeue", "-h", "-o", "%T"))
    cluster.request("POST", f"{pending}/cancel")
    until(lambda: slurm("squeue", "-h", "-o", "%T") == ["RUNNING"], 20)
    cluster.request("POST", f"{running}/cancel")
    until(lambda: not slurm("squeue", "-h") and not processes_within(cluster.data), 20)


def test_limits_hold_and_waiting_does_not_count(cluster):
    slow = cluster.start_endless(**{"time-limit": 6})
    assert cluster.run(baseline=scaler(), candidate=scaler(), **{"time-limit": 1})["passed"]
    assert "time limit" in cluster.get(slow).json()["summary"]
    nodes = [helper.make_node("ConstantOfShape", ["shape"], ["y"])]
    large = make_model(nodes, {}, ["y"], {"shape": np.array([1 << 15, 1 << 15])}).SerializeToString()
    assert "memory limit of 256 MiB" in cluster.run(kind="trace", model=large)["summary"]


def test_a_job_that_slurm_cancels_fails_its_run(cluster, slurm):
    path = cluster.start_endless()
    slurm("scancel", *slurm("squeue", "-h", "-o", "%i"))
    run = cluster.get(path, wait=60).json()
    assert run["state"] == "failed" and "launcher" in run["summary"]


def test_a_job_does_not_outlive_a_killed_daemon(cluster, slurm):
    path = cluster.start_endless()
    (job,) = slurm("squeue", "-h", "-o", "%i")
    cluster.kill()
    cluster.restart()
    until(lambda: job not in slurm("squeue", "-h", "-o", "%i"), 20)
    assert cluster.request("POST", f"{path}/cancel").ok

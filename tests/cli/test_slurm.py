"""`run --slurm`, on a real Slurm of one node that the test starts on the loopback interface."""

import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from tools import SHORT, assay, contents, figures, refused, result

SEARCHED = f"{os.environ['PATH']}:/usr/sbin"
# A requeued task waits until its revoked credential has expired, so cred_expire is short.
CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge,cred_expire=5
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
KillWait=1
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not (found := condition()):
        assert time.monotonic() < deadline, ask("scontrol", "show", "job") + ask("sinfo")
        time.sleep(0.2)
    return found


@pytest.fixture(scope="module")
def slurm(shim):
    tools = {
        name: shutil.which(name, path=SEARCHED)
        for name in ("munged", "slurmctld", "slurmd", "sbatch")
    }
    if not all(tools.values()):
        pytest.skip("needs Debian's slurmctld, slurmd, slurm-client and munge")
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        folder, ports = Path(name), (free_port(), free_port())
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "key").chmod(0o600)
        (folder / "slurm.conf").write_text(
            CONFIGURATION.format(folder=folder, user=getpass.getuser(), ports=ports)
        )
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        files = [f"--{kind}-file={folder / kind}" for kind in ("key", "pid", "seed")]
        commands = [
            [tools["munged"], "-F", "--force", f"--socket={folder}/munge", *files],
            [tools["slurmctld"], "-D", "-i"],
            [tools["slurmd"], "-D", "-N", "localhost"],
        ]
        daemons = []
        try:
            for command in commands:
                daemons.append(subprocess.Popen(command, env=os.environ | shim(localhost=1)))
                wait_for((folder / "munge").exists)
            wait_for(lambda: "idle" in ask("sinfo", "-h", "-o", "%T"))
            yield
        finally:
            ask("scancel", "--partition=all", "--full", "--signal=KILL")
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def last_job(submitted):
    """Waits for the report, and gives its exit code."""
    job = str(submitted["jobs"][-1]["id"])
    wait_for(lambda: ask("squeue", "-h", "-t", "COMPLETED,FAILED", "-j", job))
    return int(ask("scontrol", "show", "job", job).split("ExitCode=")[1].split(":")[0])


def test_a_plan_on_slurm_gives_the_files_of_a_local_run(slurm, small, tmp_path):
    plan, out = tmp_path / "plan", tmp_path / "it's 100% $HOME `out`"
    plan.write_text(f"{small(1)} -t Q8_0,5bpw\n{tmp_path}/absent.gguf\n{small(2)}\n")
    job = ("run", "--plan", plan, *SHORT, "-t", "Q4_0", "--calib", "sample", "--calib-chunks", 4)
    assay(*job, "-o", tmp_path / "local", status=2)
    submitted = result(
        *job, "-o", out, "--slurm", "--", "--time=7", "--comment=two words", "-a", "0-99%2"
    )
    plan.write_text("changed meanwhile")
    assert [(j["stage"], j["tasks"]) for j in submitted["jobs"]] == [
        ("prepare", 3),
        ("make", 4),
        ("report", 1),
    ]
    facts = ask("scontrol", "show", "job", str(submitted["jobs"][2]["id"]))
    assert "ArrayTaskThrottle=2" in facts
    assert "TimeLimit=00:07:00" in facts and "Comment=two words" in facts
    assert f"Dependency=afterany:{submitted['jobs'][1]['id']}" in facts

    assert last_job(submitted) == 2
    assert contents(out) == contents(tmp_path / "local")
    assert figures(out / "small-1") == figures(tmp_path / "local" / "small-1")
    (failure,) = json.loads((out / "summary.json").read_text())["failures"]
    assert "absent.gguf: no such file" in failure["error"]


def test_a_requeued_task_resumes(slurm, small, shim, tmp_path):
    """The task stops itself in its last layer, and is requeued there. It has fewer files to flush
    the second time, and so runs to its end. Slurm sends SIGCONT before SIGTERM, and the task must
    not finish its layers between the two."""
    job = ("run", small(layers=6), *SHORT, "-t", "Q4_0", "--calib", "sample", "--calib-chunks", 4)
    assay(*job, "-o", tmp_path / "local")
    stop = shim(syncs=14, signal=signal.SIGSTOP, hang=1)
    submitted = result(*job, "-o", tmp_path / "out", "--slurm", "--force", env=stop)
    task = f"{submitted['jobs'][1]['id']}_0"
    wait_for(lambda: ask("pgrep", "--runstates", "T", "-f", f"task=make:0.*{tmp_path}"))
    subprocess.run(["scontrol", "requeue", task], check=True)
    assert last_job(submitted) == 0
    assert "resuming: " in (tmp_path / "out/.assay/make-0.log").read_text()
    assert contents(tmp_path / "out") == contents(tmp_path / "local")


def test_a_job_that_is_not_taken(slurm, small, tmp_path):
    done = assay("run", small(), "-o", tmp_path, "--slurm", "--", "--partition=none", status=3)
    assert "invalid partition" in done.stderr and "did not take the job" in done.stderr


def test_without_slurm(small, tmp_path):
    job = ("run", small(), "-o", tmp_path, "--slurm")
    refused("cannot start sbatch", *job, env={"PATH": str(tmp_path)}, status=3)
    refused("--gres=gpu:1", *job, "--device", "cuda:0,cuda:1")
    refused("unknown cache type", *job, "--kv", "f17")


def submitted_with(small, folder, *flags, env=None, fussy=False):
    """The words and the SBATCH_ variables of each job that a stand-in for sbatch takes."""
    sbatch, log = folder / "sbatch", folder / "log"
    refusal = 'case "$*" in *gres*) ;; *) exit 1 ;; esac' if fussy else ""
    sbatch.write_text(f'#!/bin/sh\n{refusal}\necho "$@" $(env | grep ^SBATCH_) >>{log}\necho 7\n')
    sbatch.chmod(0o755)
    job = ("run", small(), "-t", "Q8_0,Q4_0", "-o", folder / "out", "--slurm", "--", *flags)
    assay(*job, env={"PATH": f"{folder}:{os.environ['PATH']}", **(env or {})})
    return [line.split() for line in log.read_text().splitlines()]


@pytest.mark.parametrize("flags", [["--array=%3"], ["--array", "0-9%3"], ["-a1-5:2%3"]])
def test_the_limit_on_tasks_at_once_is_kept(small, tmp_path, flags):
    jobs = submitted_with(small, tmp_path, *flags)
    arrays = [[word for word in job if word.startswith(("-a", "--array"))] for job in jobs]
    assert arrays == [["--array=0-0%3"], ["--array=0-1%3"], ["--array=0-0%3"]]


def test_the_report_asks_for_no_gpu(small, tmp_path):
    asking = ["--gres", "gpu:1", "-G2", "--mem-per-gpu=9G"]
    jobs = submitted_with(small, tmp_path, *asking, "--time=7", env={"SBATCH_GPUS": "1"})
    wanted = {*asking, "SBATCH_GPUS=1", "--time=7"}
    assert [wanted & set(job) for job in jobs] == [wanted, wanted, {"--time=7"}]


def test_a_partition_may_insist_on_a_gpu(small, tmp_path):
    jobs = submitted_with(small, tmp_path, "--gres=gpu:1", fussy=True)
    assert ["--gres=gpu:1" in job for job in jobs] == [True] * 3

"""The process is killed, or the machine fails. Inputs stay, nothing is half there, and a second run
gives the same bytes."""

import random
import resource
import signal
import time

import pytest
from tools import QUICK, SHORT, SIMULATED, assay, contents, figures, start

CALIBRATION = ("--calib", "sample", "--calib-chunks", 2)


class Scenario:
    def __init__(self, model, folder):
        self.model, self.before, self.parent = model, model.read_bytes(), folder
        self.job = (
            "run",
            model,
            *SHORT,
            *CALIBRATION,
            "-t",
            "Q8_0,Q4_0",
            "--split-max-tensors",
            12,
        )
        started = time.monotonic()
        assay(*self.job, "-o", folder / "whole")
        self.seconds = time.monotonic() - started
        self.files, self.figures = contents(folder / "whole"), figures(folder / "whole")
        self.names = self.names_in(folder / "whole")

    @staticmethod
    def names_in(folder):
        return {path.relative_to(folder) for path in folder.rglob("*")}

    def recovers(self, out, env=None):
        """Returns how many files were there at first."""
        there = {name: content for name, content in contents(out).items() if name in self.files}
        assert there.items() <= self.files.items() and self.model.read_bytes() == self.before
        assert not (out / "report.json").exists() or figures(out) == self.figures
        assay(*self.job, "-o", out, env=env)
        assert contents(out) == self.files and figures(out) == self.figures
        assert self.names_in(out) == self.names
        return len(there)


@pytest.fixture
def scenario(small, tmp_path):
    return Scenario(small(), tmp_path)


def test_sigkill_at_random_times(scenario, shim):
    """Every other attempt is on a file system that lacks nameless files."""
    chance, progress = random.Random(5), []
    while len(progress) < (20 if QUICK else 100):
        out = scenario.parent / f"{chance.random()}"
        env = shim(no_tmpfile=len(progress) % 2)
        with start(*scenario.job, "-o", out, env=env) as process:
            time.sleep(chance.uniform(0, scenario.seconds))
            process.kill()
        if process.returncode == -signal.SIGKILL:
            progress.append(scenario.recovers(out, env))
        else:
            scenario.seconds *= 0.95
    assert len(set(progress)) > 2


@pytest.mark.parametrize("nameless", [True, False])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_while_a_file_is_written(scenario, shim, number, nameless):
    for syncs in (1, 17, 18, 29):
        out = scenario.parent / str(syncs)
        env = shim(no_tmpfile=not nameless)
        assay(*scenario.job, "-o", out, env=env | shim(syncs=syncs, signal=number), status=-number)
        assert bool(list(out.rglob("*partial"))) == (number == signal.SIGKILL and not nameless)
        scenario.recovers(out, env)


def test_a_full_disk(scenario, shim):
    for room in (0, 30_000, 200_000, 350_000):
        out = scenario.parent / str(room)
        last = assay(*scenario.job, "-o", out, env=shim(room=room), status=3).stderr.splitlines()[
            -1
        ]
        assert f"cannot write {out}/" in last and last.endswith("No space left on device")
        scenario.recovers(out)


def test_a_limit_on_the_size_of_files(scenario):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    out = scenario.parent / "out"
    last = assay(*scenario.job, "-o", out, preexec_fn=limit, status=3).stderr.splitlines()[-1]
    assert f"cannot write {out}/" in last and last.endswith("File too large")
    scenario.recovers(out)


def test_a_lack_of_gpu_memory(scenario):
    out = scenario.parent / "out"
    done = assay(*scenario.job, "-o", out, "--gpu-memory", "64KiB", program=SIMULATED, status=3)
    assert "needs at least" in done.stderr
    scenario.recovers(out)


def test_tasks_end_with_their_parent(small, tmp_path):
    job = ("run", small(layers=6), small(2), "--text", "sample", "--score", "all", "-o", tmp_path)
    with start(*job, "-t", "6bpw") as process:
        assert any("samples its own" in line for line in process.stderr)
        process.kill()
        process.stderr.read()  # which ends when the task has closed it too
    assert not list(tmp_path.rglob("report.json"))

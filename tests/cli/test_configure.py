"""Which GPUs configure compiles for, with stand-ins for nvcc, cuBLAS and nvidia-smi."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
ALL = "75 80 86 87 89 90a 100 110 120 121"

CONFIGURE_AC = """AC_INIT([gpus], [1])
AC_PROG_CC
AC_DEFUN([AM_CONDITIONAL], [])
m4_include([assay_cuda.m4])
ASSAY_CUDA
echo "module: $assay_cuda $NVCC_ARCH"
"""

NVCC = """#!/bin/sh
[ "$1" != --version ] || exec echo "Cuda compilation tools, release $VERSION, V$VERSION.1"
for arch in $KNOWN; do
    case "$* " in *"code=sm_$arch "* | *"code=compute_$arch "*) exit 0 ;; esac
done
exit 1
"""


@pytest.fixture(scope="module")
def configure(tmp_path_factory):
    if not shutil.which("autoconf"):
        pytest.skip("autoconf is not installed")
    folder = tmp_path_factory.mktemp("configure")
    files = {
        "configure.ac": CONFIGURE_AC,
        "assay_cuda.m4": (ROOT / "m4/assay_cuda.m4").read_text(),
        "bin/nvcc": NVCC,
        "bin/nvidia-smi": '#!/bin/sh\nprintf "%s\\n" $CARDS\n',
        "include/cublasLt.h": "#define cublasLtGetVersion() 1\n",
        "include/cusolverDn.h": "",
        "lib/libcublasLt.a": "!<arch>\n",
        "lib/libcudart_static.a": "",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    subprocess.run(["autoconf"], cwd=folder, check=True)

    def run(*flags, version="13.0", known=ALL, cards=""):
        path = f"{folder / 'bin'}:{os.environ['PATH']}"
        env = {"PATH": path, "VERSION": version, "KNOWN": known, "CARDS": cards}
        command = ["./configure", "--quiet", *flags]
        return subprocess.run(
            command, cwd=folder, env=env, capture_output=True, text=True, check=False
        )

    return run


def targets(done):
    assert done.returncode == 0, done.stderr
    found = re.findall(r",code=(\S+)", done.stdout)
    assert f"module: {int(bool(found))}" in done.stdout
    assert ("SM90A=1" in done.stdout) == ("sm_90a" in found)
    return " ".join(found)


def test_the_default_covers_every_generation_and_later_cards(configure):
    done = configure()
    assert targets(done) == "sm_80 sm_87 sm_90a sm_100 sm_110 sm_120 sm_121 compute_121"
    assert done.stderr == ""


def test_what_an_old_toolkit_cannot_build_is_left_out_with_a_message(configure):
    done = configure(version="12.6", known="80 87 90a")
    assert targets(done) == "sm_80 sm_87 sm_90a compute_90"
    assert re.findall(r"sm_(\d+), so it is left out", done.stderr) == ["100", "110", "120", "121"]


def test_native_builds_for_the_cards_present(configure):
    done = configure("--with-cuda-arch=native", cards="9.0 8.6 7.5 7.0 8.6")
    assert targets(done) == "sm_75 sm_86 sm_90a"
    assert "need sm_75 or later, not sm_70" in done.stderr


def test_a_virtual_architecture_gives_ptx_alone(configure):
    done = configure("--with-cuda-arch=compute_75,86")
    assert targets(done) == "compute_75 sm_86"
    assert "arch=compute_75,code=compute_75" in done.stdout


@pytest.mark.parametrize(
    ("flags", "version", "reason"),
    [(["--with-cuda-arch=native"], "13.0", "finds no GPU"), ([], "12.4", "12.5 or later")],
)
def test_cuda_is_left_out_with_a_reason_unless_required(configure, flags, version, reason):
    done = configure(*flags, version=version)
    assert targets(done) == ""
    assert reason in done.stderr
    done = configure(*flags, "--with-cuda", version=version)
    assert done.returncode != 0
    assert reason in done.stderr


def test_an_architecture_that_is_named_is_required(configure):
    done = configure("--with-cuda-arch=sm_80,100", known="80")
    assert done.returncode != 0
    assert "cannot compile assay's kernels for sm_100" in done.stderr

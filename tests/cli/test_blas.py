"""OpenBLAS is called from no more threads than it allows."""

import subprocess

from tools import ROOT, assay


def test_threads_beyond_its_limit_wait_and_change_nothing(tmp_path):
    real = subprocess.check_output(["cc", "-print-file-name=libopenblas.so.0"], text=True).strip()
    source, library = ROOT / "tests" / "cli" / "narrow_blas.c", tmp_path / "libopenblas.so.0"
    flags = ("-D_GNU_SOURCE", "-shared", "-fPIC", f"-I{ROOT}")
    subprocess.run(["cc", *flags, source, "-o", library], check=True)
    model, one, many = (tmp_path / f"{name}.gguf" for name in ("model", "one", "many"))
    assay("synth", "--layers", 1, "--width", 512, "--ffn", 512, "--vocab", 300, "-o", model)
    job = ("quantize", model, "-t", "Q4_0", "--effort", "normal", "--calib", "sample")
    job += ("--calib-chunks", 1, "-c", 64)
    assay(*job, "--threads", 1, "-o", one)
    narrow = {"LD_LIBRARY_PATH": str(tmp_path), "REAL_BLAS": real}
    assay(*job, "--threads", 8, "-o", many, env=narrow)
    assert one.read_bytes() == many.read_bytes()

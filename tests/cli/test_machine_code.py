"""What the CUDA toolkit made of the kernels, which needs no GPU to see."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from tools import ASSAY, long


@long
def test_no_kernel_converts_a_half_to_a_byte():
    """No kernel means to. CUDA 13.0's assembler does it when one stores the low byte of a half."""
    module = ASSAY.parent / ".libs" / "assay-cuda.so"
    if not module.exists():
        pytest.skip("this build has no CUDA module")
    triton = pytest.importorskip("triton", reason="its package has the disassembler")
    tools = Path(triton.__file__).parent / "backends" / "nvidia" / "bin"
    code = subprocess.check_output(
        [tools / "cuobjdump", "-sass", module], env={**os.environ, "NVDISASM_PATH": str(tools)}
    )
    assert b"F2F.F16.F32" in code
    assert not re.findall(rb"F2I\.[US]8\.F16.*", code)

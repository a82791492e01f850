import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="needs x86 with AVX2")
@pytest.mark.parametrize("features", ["+sse2,+avx,+avx2,+fma", ""], ids=["AVX2", "four lanes and no FMA"])
def test_narrower_registers_with_bounds_checked(features):
    settings = dict(CPU_NAME="generic", CPU_FEATURES=features, BOUNDSCHECK="1")
    files = [Path(__file__).with_name(name) for name in ("test_bands.py", "test_stages.py")]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-pno:cacheprovider", *files, "-k", "equal or number_of or bf16"],
        env=os.environ | {f"NUMBA_{name}": value for name, value in settings.items()},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout

from pathlib import Path

import numpy as np
import pytest

from udctoolbox.core import caches
from udctoolbox.restorers.dwformer.cpu.jit import kernel

pytestmark = pytest.mark.usefixtures("no_kernels_yet")


def double(values):
    values[0] *= 2


def compiles(dtype=np.float32):
    """Whether a new process would compile the function."""
    compiled, values = kernel(double), np.ones(1, dtype)
    compiled(values)
    assert values[0] == 2
    return not compiled.stats.cache_hits


def test_code_is_kept_for_each_signature_until_any_source_changes(monkeypatch):
    assert [compiles(), compiles(), compiles(np.int32), compiles()] == [True, False, True, False]
    monkeypatch.setattr(caches, "_sources", lambda: "edited")
    assert compiles()


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_file_is_compiled_again(kept):
    compiles()
    (path,) = Path(".cache/kernels").glob("*/*")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert compiles() and not compiles()


def test_a_cache_that_cannot_be_written_only_costs_time():
    Path(".cache").write_text("a file where the folder would be")
    assert compiles() and compiles()

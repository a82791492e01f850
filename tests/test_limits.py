import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import udctoolbox


def limited(name, value):
    return lambda: resource.setrlimit(name, (value, value))


def test_a_full_disk_loses_nothing(spawn, model_file, identity_file, pairs):
    udctoolbox.restore_files(identity_file, pairs / "LQ", "out")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    full = limited(resource.RLIMIT_FSIZE, 500)
    process = spawn("restore", model_file, pairs / "LQ", "-o", "out", "--overwrite", launcher=["-B"], preexec_fn=full)
    error = process.communicate()[1]
    assert process.returncode == 1 and "Cannot write out" in error and "Traceback" not in error
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_a_folder_that_cannot_be_written_is_refused_before_any_work(udctool, model_file, pairs, monkeypatch):
    Path("file").touch()
    code, _, error = udctool("restore", model_file, pairs / "LQ", "-o", "file/out")
    assert code == 2 and "Cannot create the folder" in error
    monkeypatch.setattr("os.access", lambda *arguments, **options: False)  # root may write anywhere
    code, _, error = udctool("synthesize", "sgm_toled", "-o", "locked")
    assert code == 2 and "Cannot write to the folder" in error


def test_a_huge_array_is_refused_without_being_read(spawn, model_file):
    np.lib.format.open_memmap("huge.npy", "w+", np.float32, (30_000, 30_000, 3))  # 11 GB of holes
    process = spawn("restore", model_file, "huge.npy", "-o", "out", preexec_fn=limited(resource.RLIMIT_DATA, 2 << 30))
    assert "30000x30000" in process.communicate()[1] and process.returncode == 2


def test_an_archive_is_refused_by_its_stated_size(udctool, pairs):
    with zipfile.ZipFile("huge.zip", "w") as archive:
        archive.writestr("results.mat", b"x")
        archive.filelist[0].file_size = 3 << 30
    code, _, error = udctool("evaluate", "huge.zip", "--data", pairs)
    assert code == 2 and "2 GiB" in error


@pytest.mark.slow
@pytest.mark.parametrize(
    ("restorer", "gigabytes"),
    [
        (dict(type="DWFormer"), 6),
        (dict(type="PhoneUNet"), 3),
        (dict(type="Restormer", depths=(1, 1, 1, 1), refinement_depth=1), 3),
    ],
)
def test_twelve_megapixels_fit(restorer, gigabytes):
    script = (
        "import numpy, udctoolbox\nfrom udctoolbox.registry import RESTORERS\n"
        f"model = RESTORERS.build({restorer})\n"
        "udctoolbox.restore(model, numpy.full((3000, 4000, 3), 99, 'u1'), device='cpu')\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"  # ru_maxrss starts at the parent's
    )
    assert 1024 * int(subprocess.check_output([sys.executable, "-c", script])) < gigabytes * 1e9

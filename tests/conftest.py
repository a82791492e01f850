import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from hypothesis import settings

import udctoolbox
from udctoolbox.data.scenes import dead_leaves
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import to_pixels, write_frame
from udctoolbox.registry import RESTORERS
from udctoolbox.tools.cli import main

settings.register_profile("quick", max_examples=15, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# The tests' tensors are too small to share out, and pytest runs a process on each core.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

SAMPLES = Path(os.environ["UDC_SAMPLES"]).resolve() if os.environ.get("UDC_SAMPLES") else None
TINY = dict(type="DWFormer", width=8, depths=(1, 1, 1, 1, 1))


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Every test is seeded and runs in a folder of its own, with a cache of its own."""
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UDCTOOL_CACHE", str(tmp_path / ".cache"))


@pytest.fixture(scope="session")
def samples():
    """The folder of real captures."""
    if SAMPLES is None:
        pytest.skip("UDC_SAMPLES is not set")
    return SAMPLES


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def udctool(capsys):
    """Runs the command in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Outcome(stopped.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def spawn():
    """Starts the command as a process of its own."""
    started = []

    def start(*arguments, launcher=(), **options):
        command = [sys.executable, *launcher, "-m", "udctoolbox.tools", *map(str, arguments)]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()


@pytest.fixture(scope="session")
def make_pairs():
    """Writes darkened, noisy pairs named 0.png, 1.png, ... into LQ/ and HQ/ of a folder, and returns the folder."""

    def make(folder, count=4, size=(32, 48), first=0, halves=("LQ", "HQ")):
        for index in range(first, first + count):
            clean = dead_leaves(*size, seed=index)
            noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(index))
            for half, image in zip(halves, (0.6 * clean + 0.01 * noise, clean), strict=True):
                write_frame(Path(folder) / half / f"{index}.png", Frame(to_pixels(image)))
        return Path(folder)

    return make


@pytest.fixture(scope="session")
def pairs(make_pairs, tmp_path_factory):
    """A dataset that tests only read."""
    return make_pairs(tmp_path_factory.mktemp("pairs"), count=5)


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    """A tiny restorer that changes its input a little."""
    torch.manual_seed(0)
    model = RESTORERS.build(dict(TINY, head_gain=0.3))
    return udctoolbox.save(model, tmp_path_factory.mktemp("model") / "tiny.safetensors")


@pytest.fixture(scope="session")
def identity_file(tmp_path_factory):
    """A restorer that returns its input."""
    model = RESTORERS.build(dict(TINY, head_gain=0.0))
    return udctoolbox.save(model, tmp_path_factory.mktemp("model") / "identity.safetensors")


@pytest.fixture
def tiny_config(pairs):
    """A training config, as a dict, whose steps take milliseconds."""
    return dict(
        model=dict(TINY),
        task=dict(type="Supervised", losses=dict(l1=dict(type="L1"))),
        optimizer=dict(type="Adam", lr=2e-3),
        schedule=dict(frozen_bn=0.25),
        data=dict(train=str(pairs)),
        steps=20,
        batch_size=4,
        crop_size=16,
        flips=True,
        turns=True,
        validations=2,
    )

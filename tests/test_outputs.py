"""No command replaces a file that it did not make. Each is run once to see what it writes, side files included."""

import random
import shlex
from contextlib import chdir
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from typer.main import get_command

import udctoolbox
from udctoolbox.tools.cli import app

WRITE_NOTHING = {"bench", "plugins", "zoo"}
BRIEFLY = "--steps 1 --set batch_size=1"
# Each with whether it can be repeated over its own output.
QUICK = {
    "restore {model} {pairs}/LQ -o out": True,
    "evaluate {model} --data {pairs} --json out.json": True,
    "check {pairs}": True,
    "synthesize sgm_toled -o out --count 2 --size 32 32": True,
    "import {weights} -o out.safetensors --type DWFormer --set width=8 --set depths=[1,1,1,1,1]": False,
}
SLOW = {
    "align {pairs} -o out": True,
    "calibrate --panel stripes --size 64 64 -o out.safetensors": False,
    "psf stripes -o out.npy": True,
    "leaderboard {model} --data {pairs} --no-lpips -o out.html -o out.md -o out.csv -o out.json": True,
    "export {model} -o out.onnx": True,
    "calibrate {pairs} -o out.safetensors": False,
    f"adapt {{pairs}} -o out.safetensors --work-dir job {BRIEFLY} --set simulate.pool=2": False,
    f"train dwformer_quick --data {{pairs}} --work-dir run {BRIEFLY} --set crop_size=32": False,
    f"distill distill_phone --teacher {{model}} --data {{pairs}} --work-dir run {BRIEFLY} --set crop_size=32": False,
}


@pytest.fixture(scope="module")
def inputs(model_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    udctoolbox.synthesize("sgm_toled", output=folder / "pairs", count=2, size=(96, 96))
    torch.save(load_file(model_file), folder / "bare.pth")
    return dict(model=model_file, pairs=folder / "pairs", weights=folder / "bare.pth")


def test_every_command_that_writes_is_listed():
    assert {line.split()[0] for line in QUICK | SLOW} | WRITE_NOTHING == set(get_command(app).commands)


@pytest.mark.parametrize(
    "line",
    [*QUICK, *(pytest.param(line, marks=pytest.mark.slow) for line in SLOW)],
    ids=lambda line: "-".join(line.split()[:2]),
)
def test_a_users_file_survives_wherever_it_lies(udctool, inputs, line):
    def run_in(folder):
        folder.mkdir(exist_ok=True)
        with chdir(folder):
            return udctool(*(word.format(**inputs) for word in shlex.split(line)))

    first, chance = Path("first"), random.Random(line)
    for _ in range(1 + (QUICK | SLOW)[line]):
        assert (outcome := run_in(first)).code == 0, outcome.err
    made = sorted(path.relative_to(first) for path in first.rglob("[!.]*") if path.is_file())
    outer, inner = ([path for path in made if (len(path.parts) > 2) == deep] for deep in (False, True))
    for number, path in enumerate(outer + chance.sample(inner, min(2, len(inner)))):
        # The user's own file in a fresh folder, and then the user's edit of what the command wrote.
        for folder, content in ((Path(str(number)), b""), (first, (first / path).read_bytes())):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(theirs := content + chance.randbytes(20))
            assert run_in(folder).code in (0, 2)
            assert (folder / path).read_bytes() == theirs, f"{folder / path} was replaced"
            (folder / path).write_bytes(content)

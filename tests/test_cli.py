import subprocess
import sys
from io import BytesIO, TextIOWrapper
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from typer.main import get_command

from udctoolbox.tools.cli import app, main


def test_help_imports_no_torch():
    script = (
        "import sys\nfrom udctoolbox.tools.cli import main\n"
        "try: main(['--help'])\nfinally: assert not {'torch', 'numpy'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and "restore" in done.stdout, done.stderr


@pytest.mark.parametrize("command", get_command(app).commands)
def test_every_command_has_help(udctool, command):
    code, text, _ = udctool(command, "--help")
    assert code == 0 and command in text


def test_plugins_lists_kinds_and_packages(udctool):
    rows = [line.split()[:3] for line in udctool("plugins").out.splitlines()]
    assert ["restorer", "DWFormer", "udctoolbox"] in rows and ["metric", "SSIM", "udctoolbox"] in rows


def test_an_unusable_device_is_bad_input(udctool, model_file, pairs):
    code, _, error = udctool("restore", model_file, pairs / "LQ", "-o", "out", "--device", "gpu")
    assert code == 2 and "'gpu'" in error


def test_names_that_the_outputs_encoding_lacks_are_escaped(model_file, pairs, monkeypatch):
    monkeypatch.setattr(sys, "stdout", TextIOWrapper(pipe := BytesIO(), "cp1252", write_through=True))
    with pytest.raises(SystemExit, match="0"):
        main(["restore", str(model_file), str(pairs / "LQ/0.png"), "-o", "结果"])
    assert Path("结果/0.png").is_file() and rb"\u7ed3\u679c" in pipe.getvalue()


@pytest.mark.parametrize(
    ("inside", "remedy"),
    [("adapt.json", "wrote with -o"), ("run.json", "--resume"), ("a.safetensors", "such as"), ("a.txt", "zoo name")],
)
def test_a_folder_without_a_model_says_what_to_give(udctool, pairs, inside, remedy):
    Path("folder").mkdir()
    Path("folder", inside).touch()
    code, _, error = udctool("restore", "folder", pairs / "LQ", "-o", "out")
    assert code == 2 and remedy in error


@pytest.mark.parametrize("old_format", [False, True])
def test_weights_cut_at_any_point_are_named(udctool, model_file, old_format):
    torch.save(load_file(model_file), "whole.pth", _use_new_zipfile_serialization=not old_format)
    content = Path("whole.pth").read_bytes()
    for length in range(0, len(content), len(content) // 13):
        Path("cut.pth").write_bytes(content[:length])
        code, _, error = udctool("import", "cut.pth", "-o", "model.safetensors")
        assert code == 2 and "cut.pth is cut short" in error

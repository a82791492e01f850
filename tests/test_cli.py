import subprocess
import sys

import pytest
from typer.main import get_command

from udctoolbox.tools.cli import app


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

"""Components that live in the user's own file or notebook."""

import sys
from pathlib import Path

import pytest
from typer.main import get_command

import udctoolbox
from udctoolbox.registry import RESTORERS
from udctoolbox.tools.cli import app

SOURCE = """
import torch
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer

@RESTORERS.register_module()
class OwnGain(Restorer):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(1))

    def forward(self, prepared):
        return prepared * self.gain
"""


@pytest.fixture
def forget():
    """Returns the process to how a new one starts."""

    def run():
        RESTORERS.module_dict.pop("OwnGain", None)
        sys.modules.pop("own_net", None)

    yield run
    run()


def test_every_command_takes_plugins():
    pending = [get_command(app)]
    for command in pending:
        pending += getattr(command, "commands", {}).values()
        assert hasattr(command, "commands") or any("--plugin" in option.opts for option in command.params)


@pytest.mark.parametrize(
    ("file", "plugin"),
    [("src/own_net.py", "src/own_net.py"), ("own_net.py", "own_net"), ("own_net/__init__.py", "own_net")],
)
def test_a_local_restorer_trains_resumes_and_is_scored(udctool, pairs, forget, file, plugin):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(SOURCE)
    sets = ["model=dict(type='OwnGain')", "crop_size=16", "stop_after=1"]
    options = ["--data", pairs, "--steps", 2, "--work-dir", "run", *(x for s in sets for x in ("--set", s))]
    assert udctool("train", "dwformer_quick", *options, "--plugin", plugin).code == 0
    forget()
    assert udctool("train", "run/config.py", "--resume").code == 0
    forget()
    code, _, error = udctool("evaluate", "run", "--data", pairs)
    assert code == 2 and "Unknown restorer 'OwnGain'" in error and "--plugin" in error
    assert udctool("evaluate", "run", "--data", pairs, "--plugin", plugin).code == 0


def test_a_missing_plugin_is_named(udctool):
    assert "no file gone.py" in udctool("plugins", "--plugin", "gone.py").err
    assert udctool("zoo", "list", "--plugin", "no_such_module").code == 2


def test_a_cell_may_run_again_and_its_earlier_models_can_still_be_saved(forget):
    exec(SOURCE, cell := {"__name__": "__main__"})
    earlier = cell["OwnGain"]()
    exec(SOURCE, cell)
    assert type(udctoolbox.load(udctoolbox.save(earlier, "a.safetensors"))) is cell["OwnGain"]
    assert RESTORERS.build(earlier) is earlier
    with pytest.raises(udctoolbox.InputError, match="both have a restorer"):
        exec(SOURCE, {"__name__": "another"})

"""Plugins are found through entry points, so each test has a process of its own that sees their metadata."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

PLUGINS = Path(__file__).parents[1] / "plugins"


def declare(package, module):
    """What pip would record for a distribution, in the test's folder."""
    (record := Path(f"{module}-1.dist-info")).mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n")
    (record / "entry_points.txt").write_text(f"[udctoolbox.plugins]\n{module} = {module}\n")


def python(*arguments):
    path = os.pathsep.join(map(str, [Path.cwd(), *PLUGINS.iterdir()]))
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, env=os.environ | {"PYTHONPATH": path}
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_plugins_pass_their_own_tests():
    for folder in PLUGINS.iterdir():
        project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        declare(project["name"], *project["entry-points"]["udctoolbox.plugins"].values())
    assert "skipped" not in python("-m", "pytest", "-q", "-p", "no:cacheprovider", PLUGINS).stdout


def test_broken_and_clashing_plugins_are_reported_and_skipped():
    register = "from udctoolbox.registry import LOSSES\n@LOSSES.register_module()\nclass {}: ...\n".format
    Path("helper.py").write_text(register("HalfFromHelper"))
    Path("extra").mkdir()
    Path("extra/half_config.py").touch()
    entry = dict(kind="restorer", source="m.safetensors", sha256="0" * 64, licence="x")
    Path("zoo.json").write_text(json.dumps(dict(format=1, models={"half-model": entry})))
    steps = (
        "import helper, udctoolbox.config, udctoolbox.zoo.index",
        "udctoolbox.config.add_configs('extra'), udctoolbox.zoo.index.add_index('zoo.json')",
        "LOSSES.register_module('L1', force=True, module=Half)",
        "raise ImportError('no such library')",
    )
    Path("broken.py").write_text(register("Half") + "\n".join(steps))
    Path("clashing.py").write_text(register("L1"))
    Path("sound.py").write_text(register("Sound"))
    for module in ("broken", "clashing", "sound"):
        declare(f"{module}-plugin", module)
    names = "import udctoolbox.config as c, udctoolbox.zoo.index as z; print(*c.bundled_configs(), *z.cards())"
    done = python("-c", f"{names}; from udctoolbox.tools.cli import main; main(['plugins'])")
    assert not {"Half", "HalfFromHelper", "half_config", "half-model"} & {*done.stdout.split()}
    assert "dwformer-toled" in done.stdout
    rows = [line.split()[:3] for line in done.stdout.splitlines()]
    assert ["loss", "Sound", "sound-plugin"] in rows and ["loss", "L1", "udctoolbox"] in rows
    assert "broken-plugin: ImportError: no such library" in done.stderr
    assert "udctoolbox and clashing-plugin both have a loss called 'L1'" in done.stderr

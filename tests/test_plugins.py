"""Plugins are found through entry points, so each test has a process of its own that sees their metadata."""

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
    Path("broken.py").write_text(register("Half") + "raise ImportError('no such library')")
    Path("clashing.py").write_text(register("L1"))
    Path("sound.py").write_text(register("Sound"))
    for module in ("broken", "clashing", "sound"):
        declare(f"{module}-plugin", module)
    done = python("-m", "udctoolbox.tools", "plugins")
    rows = [line.split()[:3] for line in done.stdout.splitlines()]
    assert (
        ["loss", "Sound", "sound-plugin"] in rows and ["loss", "L1", "udctoolbox"] in rows and "Half" not in done.stdout
    )
    assert "broken-plugin: ImportError: no such library" in done.stderr
    assert "udctoolbox and clashing-plugin both have a loss called 'L1'" in done.stderr

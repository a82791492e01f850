import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.main import get_command

import udctoolbox
from udctoolbox.config import bundled_configs
from udctoolbox.registry import LOSSES
from udctoolbox.tools.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)

# The examples are run as written, but briefly.
BRIEFLY = {
    "train": ["--steps", 1, "--set", "batch_size=1", "--set", "crop_size=32", "--set", "simulate.frame_size=(32,32)"],
    "distill": ["--steps", 1, "--set", "batch_size=1", "--set", "crop_size=32"],
    "adapt": ["--steps", 1, "--set", "batch_size=1"],
}


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def commands(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("udctool ")]


@each_page
def test_commands_and_their_options_and_configs_exist(page):
    configs = {*bundled_configs(), *(path.stem for path in ROOT.glob("plugins/*/*/configs/*.py"))}
    for arguments in commands("".join(text for _, text in blocks(page))):
        command = get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[name := arguments.pop(0)]
        options = command.make_context(name, arguments).params
        if name in ("train", "distill") and not options["config"].endswith(".py"):
            assert options["config"] in configs


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.fixture(scope="module")
def user_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    udctoolbox.synthesize("sgm_toled", output=folder / "my_pairs", count=2, size=(128, 128))
    udctoolbox.synthesize("camera-poled", output=folder / "capture", count=1)
    shutil.copytree(folder / "my_pairs/HQ", folder / "my_photos")
    shutil.copy(folder / "capture/LQ/00000.png", folder / "photo.png")
    return folder


def runnable(page):
    slow = page.stem in ("calibration", "deployment", "your-camera")
    return pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * slow)


@pytest.mark.parametrize("page", [runnable(p) for p in PAGES if {"sh", "python"} & {kind for kind, _ in blocks(p)}])
def test_examples_run(page, user_files, udctool, monkeypatch):
    monkeypatch.setattr(LOSSES, "_module_dict", {name: LOSSES.get(name) for name in LOSSES.names()})
    shutil.copytree(user_files, ".", dirs_exist_ok=True)
    for kind, text in blocks(page):
        if kind == "python" and (named := re.match(r"# (\w+\.py)\n", text)):
            Path(named[1]).write_text(text)
        elif kind == "python":
            exec(text, {})
        for arguments in commands(text) if kind == "sh" else ():
            code, _, error = udctool(*arguments, *BRIEFLY.get(arguments[0], ()))
            assert code == 0, (arguments, error)

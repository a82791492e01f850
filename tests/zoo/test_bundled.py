import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch

import udctoolbox
from udctoolbox.generators.simulation import Simulation
from udctoolbox.inference.cost import count_parameters
from udctoolbox.metrics.fidelity import PSNR
from udctoolbox.zoo.download import pull
from udctoolbox.zoo.index import cards

ROOT = Path(__file__).parents[2]
BUNDLED = {name: card for name, card in cards().items() if card.index.parent == ROOT / "udctoolbox/zoo"}
START = BUNDLED.pop("guided-start")


@pytest.mark.parametrize("name", BUNDLED)
def test_each_card_tells_the_truth_about_its_file(name):
    card, model = BUNDLED[name], udctoolbox.load(name)
    assert pull(name).stat().st_size <= 5e6 and model.registry.name == card.kind
    pairs = {"two": 2, "3": 3}[card.training_data.partition(" real pairs, research use only")[0]]
    assert pairs <= len(model.info.training_data) <= 2 * pairs  # a pair that was aligned is recorded in both forms
    assert model.info.licence == card.licence and any("-out PSNR" in label for label in card.scores)
    assert not name.startswith("lite") or count_parameters(model) <= 300_000


@pytest.mark.parametrize(("display", "gain"), [("toled", 3), ("poled", 8)])
def test_the_stored_weights_still_restore_their_camera(display, gain):
    """It fails if a change to the code alters what a released file computes."""
    simulation = Simulation(udctoolbox.load(f"camera-{display}"), seed=7)
    clean = simulation.scene(0)
    degraded = simulation.degrade(0, clean)
    restored = [udctoolbox.restore(f"{kind}-{display}", degraded) for kind in ("wiener", "lite", "guided")]
    before, wiener, lite, guided = PSNR()(torch.stack([degraded, *restored]), clean[None]).tolist()
    assert before + gain < wiener < min(lite, guided) - 0.5


@pytest.mark.parametrize("display", ["toled", "poled"])
def test_the_guided_models_improve_the_surroundings_of_lamps_and_keep_a_window_white(display):
    scene = 0.5 * Simulation(udctoolbox.load(f"camera-{display}"), seed=7).scene(0)
    scene[:, 490:510, 790:810], scene[:, 420:600, 1100:1250] = 60, 3
    degraded = udctoolbox.load(f"camera-{display}")(scene)
    restored = udctoolbox.restore(f"guided-{display}", degraded)
    near = torch.stack([degraded, restored, scene.clamp(max=1)])[..., 330:680, 650:1300]
    before, after = PSNR()(near[:2], near[2:]).tolist()
    assert after > before + 3 and restored[:, 440:580, 1120:1230].min() > 0.9


@pytest.mark.parametrize("name", ["lite-poled", "phone-poled"])
def test_the_students_keep_a_saturated_colour(name):
    camera = udctoolbox.load("camera-poled")
    scene = Simulation(camera, seed=7).scene(0)
    scene[:, 350:650, 800:1100] = torch.tensor([0.05, 0.8, 0.9])[:, None, None]
    restored = udctoolbox.restore(name, camera.sensor(camera.optics.predict(scene[None])))[0]
    assert (restored - scene)[:, 380:620, 830:1070].mean((1, 2)).abs().max() < 25 / 255


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dwformer-toled", "guided-poled", "lite-toled"])
def test_they_export(name):
    assert udctoolbox.export(name, "model.onnx").error <= 1e-4


def test_a_wheel_holds_every_file_of_the_package():
    tracked = subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True
    ).splitlines()
    for name in tracked:  # built from a copy, since setuptools leaves files in the source
        Path("source", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, Path("source", name))
    build = "import setuptools.build_meta as backend; backend.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd="source", check=True, capture_output=True)
    packed = set(zipfile.ZipFile(next(Path().glob("*.whl"))).namelist())
    wanted = {name for name in tracked if name.startswith("udctoolbox/")}
    wanted |= {f"udctoolbox/{name}" for name in tracked if name.startswith(("tools/", "configs/"))}
    assert wanted and not wanted - packed


def test_the_pretrained_start_has_seen_no_real_pair_and_improves_on_an_unseen_cameras_inverse():
    start = udctoolbox.load("guided-start")
    assert start.info.training_data == [] and start.info.licence == START.licence == "Apache-2.0"
    camera = udctoolbox.load("camera-poled")
    simulation, untrained = Simulation(camera, seed=1), type(start)(camera=camera)
    degraded, clean = simulation.pair(0, simulation.scene(0))
    inverse = udctoolbox.restore(untrained, degraded)
    untrained.load_state_dict(start.network_state(), strict=False)
    before, after = PSNR()(torch.stack([inverse, udctoolbox.restore(untrained, degraded)]), clean[None]).tolist()
    assert after > before + 0.5

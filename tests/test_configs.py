import pytest
import torch

import udctoolbox
from udctoolbox.config import bundled_configs, load_config, merge
from udctoolbox.core.devices import move
from udctoolbox.metrics.perceptual import vgg16_features
from udctoolbox.registry import RESTORERS
from udctoolbox.training.loaded import load_entries
from udctoolbox.training.settings import parse
from udctoolbox.training.setup import build
from udctoolbox.zoo.loading import generator_configs

TRAINING = [name for name in bundled_configs() if name not in generator_configs()]


@pytest.fixture(scope="module")
def stand_ins():
    camera = udctoolbox.load("camera-toled")
    restorer = RESTORERS.build(dict(type="DWFormer", **RESTORERS.get("DWFormer").example))
    teacher = RESTORERS.build(dict(type="Restormer", **RESTORERS.get("Restormer").example))
    return {"restorer": restorer, "teacher": teacher, "camera": camera, "generator": camera}


@pytest.mark.parametrize("name", TRAINING)
def test_every_config_builds(name, stand_ins, monkeypatch):
    for initialiser in ("uniform_", "normal_"):  # most of the time would go on the weights of the large baselines
        monkeypatch.setattr(torch.Tensor, initialiser, lambda self, *arguments, **options: self.fill_(0.01))
    monkeypatch.setattr("udctoolbox.losses.perceptual.vgg16_features", lambda **_: vgg16_features(pretrained=False))
    config = load_config(name)
    demo = merge(config, config["demo"])
    assert parse(config).steps >= parse(demo).steps
    task, _ = build(parse(demo), {key: stand_ins[key.rpartition(".")[2]] for key in load_entries(demo)})
    assert any(parameter.requires_grad for parameter in move(task, torch.device("cpu")).model.parameters())


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINING)
def test_every_config_runs_its_demo(name):
    run = udctoolbox.train(name, demo=True, steps=1, overrides={"demo_data.pairs": 2, "demo_data.val_pairs": 1})
    assert run.result["dataset"]["simulated"] and "simulated" in run.report.read_text()


def test_a_demo_trains_the_models_that_it_needs(udctool):
    small = ("demo_data.pairs=2", "demo_data.val_pairs=1", "demo_data.frame_size=(64,64)", "model.depths=(1,1,1,1,1)")
    options = [word for assignment in small for word in ("--set", assignment)]
    code, _, said = udctool("train", "dwformer_poled_mpgnet", "--demo", "--steps", 1, *options)
    assert code == 0 and all(text in said for text in ("as simulate.generator", "as task.restorer", "is simulated"))

import shutil
from pathlib import Path

import pytest

import udctoolbox
from udctoolbox import InputError
from udctoolbox.generators.simulation import Simulation

SMALL = {"simulate.ratio": 1, "simulate.frame_size": (32, 32), "crop_size": 16, "model.depths": (1,) * 5}
OPTIONS = [word for key, value in SMALL.items() for word in ("--set", f"{key}={value}")]


def train(config="dwformer_quick", generator="sgm_toled", overrides=(), **options):
    return udctoolbox.train(config, generator=generator, steps=2, overrides=SMALL | dict(overrides), **options)


def test_a_bundled_config_needs_no_dataset_and_says_that_its_scores_are_simulated(udctool):
    Path("mine.py").write_text("_base_ = 'dwformer_quick'\nstop_after = 1\n")
    command = ("train", "mine.py", "--generator", "sgm_toled", "--steps", 2, *OPTIONS)
    assert udctool(*command).code == 0
    code, _, said = udctool(*command, "--resume")
    assert code == 0 and "4 simulated validation pairs" in said and "nothing about a real camera" in said
    assert "simulated from procedural scenes" in Path("work_dirs/mine/report.html").read_text()
    assert udctoolbox.load("work_dirs/mine").info.training_data == []


def test_a_missing_dataset_that_the_user_named_is_an_error():
    Path("mine.py").write_text("_base_ = 'dwformer_quick'\ndata = dict(train='nowhere')\n")
    for options in (dict(data="nowhere"), dict(config="mine.py"), dict(val="nowhere")):
        with pytest.raises(InputError, match="nowhere"):
            train(**options)


def test_simulated_validation_scenes_are_never_trained_on(pairs, monkeypatch):
    shutil.copy(shutil.copytree(pairs / "HQ", Path("photos")) / "4.png", "photos/5.png")
    used, scene = set(), Simulation.scene
    monkeypatch.setattr(Simulation, "scene", lambda s, i: used.add(tuple(p.name for p in s.photos)) or scene(s, i))
    assert train(photos="photos").result["dataset"]["simulated"]
    assert used == {("0.png", "1.png", "2.png", "3.png"), ("5.png",)}  # 4.png is the same scene


def test_every_seed_is_scored_on_the_same_frames():
    first, second = (train(seed=seed).result for seed in (0, 1))
    assert first["dataset"] == second["dataset"] and first["mean"] != second["mean"]


def test_real_pairs_serve_for_validation_alone(pairs):
    for options in (dict(val=pairs), dict(data=pairs)):
        result = train(**options).result
        assert len(result["images"]) == 5 and not result["dataset"]["simulated"] and not result["seen_in_training"]
    assert train(val="none").result["images"] == []


def test_an_hdr_generator_makes_an_hdr_model():
    model = udctoolbox.load(train(generator="synth").model)
    assert model.info.encoding == "hdr"

import json
import shutil
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import udctoolbox
from udctoolbox.config import bundled_configs, dump_config
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import read_frame, write_frame
from udctoolbox.training import runner
from udctoolbox.training.checkpoints import load_checkpoint
from udctoolbox.training.optimizers import learning_rate_share
from udctoolbox.training.request import Request, ineffective
from udctoolbox.training.settings import Schedule, parse
from udctoolbox.zoo.loading import generator_configs


@pytest.fixture
def config_file(tiny_config):
    Path("tiny.py").write_text(dump_config(tiny_config))
    return "tiny.py"


def test_a_run_learns_and_leaves_its_files(udctool, config_file, pairs):
    tensorboard = "vis_backends=[{'type': 'TensorboardVisBackend'}]"
    code, out, said = udctool("train", config_file, "--steps", 80, "--set", tensorboard, "--set", "description=<b>")
    folder = Path("work_dirs/tiny")
    assert code == 0 and str(folder / "report.html") in out and "held out: 4" in said and "will take about" in said
    result = json.loads((folder / "result.json").read_text())
    assert result["mean"]["psnr"] > result["input"]["psnr"] + 3
    scored = udctoolbox.evaluate(folder, pairs)
    assert scored["images"][4]["psnr"] == pytest.approx(result["mean"]["psnr"], abs=1e-4)
    assert scored["seen_in_training"] == ["0", "1", "2", "3"]
    assert "&lt;b&gt;" in (folder / "report.html").read_text() and not (folder / "cache").exists()
    events = EventAccumulator(str(next(folder.rglob("events.out*")))).Reload()
    assert [event.step for event in events.Scalars("val/psnr")] == [0, 40, 80]


def test_a_new_run_never_overwrites_an_old_one(udctool, config_file):
    assert [udctool("train", config_file, "--steps", 1).code for _ in range(2)] == [0, 0]
    assert sorted(path.name for path in Path("work_dirs").iterdir()) == ["tiny", "tiny-2"]
    code, _, error = udctool("train", config_file, "--work-dir", "work_dirs/tiny")
    assert code == 2 and "--resume" in error


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("ema_decayy=0.9", "Did you mean 'ema_decay'"),
        ("model.type=DWFromer", "Did you mean 'DWFormer'"),
        ("model.widht=8", "Did you mean 'width'"),
        ("optimizer.lrr=1", "Did you mean 'lr'"),
        ("optimizer.lr=-1", "learning rate"),
        ("task.losses.l1.type=os.getcwd", "Unknown loss"),
        ("data.trian=x", "Did you mean 'train'"),
        ("steps=many", "'steps' of config must be int"),
        ("batch_size=0", "positive"),
        ("crop_size=18", "multiple of 4"),
        ("crop_size=64", "less than crop_size"),
        ("data.train=nowhere", "--demo"),
        ("model.width=-4", "cannot be built"),
        ("model.load=3", "zoo name or a path"),
        ("simulate=dict(generator=dict(load='synth'))", "not HDR"),
        ("simulate=dict(generator=dict(load='sgm_toled'), frame_size=(8, 8))", "less than crop_size"),
        ("simulate.ratio=0.3", "simulate.ratio has no effect"),
        ("simulate.photos=.", "simulate.photos has no effect"),
        ("simulate.pool=4", "--generator"),
        ("simulate=dict(generator=dict(load='sgm_toled'), ratio=0, own_scenes=0.5)", "ratio is 0"),
        ("simulate=dict(generator=dict(load='sgm_toled'), ratio=1, own_scenes=0.5)", "own_scenes has no effect"),
        ("simulate=dict(generator=dict(load='sgm_toled'), own_scenes=1, photos='.')", "photos has no effect"),
        ("demo_data.pairs=3", "needs --demo"),
        ("stop_after=21", "stop_after has no effect"),
        ("micro_batch=8", "micro_batch has no effect"),
        ("custom_hooks=[{'type': 'Hok'}]", "Unknown hook"),
    ],
)
def test_a_wrong_setting_is_refused_and_leaves_nothing(udctool, config_file, assignment, message):
    code, _, error = udctool("train", config_file, "--set", assignment, "--work-dir", "run")
    assert code == 2 and message in error and error.count("\n") == 1 and not Path("run").exists()


def test_a_missing_dataset_says_where_to_get_it(udctool):
    code, _, error = udctool("train", "dwformer_toled")
    assert code == 2 and "yzhouas.github.io" in error


@pytest.mark.parametrize("fault", ["no partner", "same size", "cut short"])
def test_bad_pairs_are_named(udctool, config_file, pairs, fault):
    victim = shutil.copytree(pairs, Path("set")) / "LQ/2.png"
    if fault == "no partner":
        victim.unlink()
    elif fault == "same size":
        write_frame(victim, Frame(read_frame(victim).pixels[1:]))
    else:
        victim.write_bytes(victim.read_bytes()[:500])
    code, _, error = udctool("train", config_file, "--data", "set")
    assert code == 2 and fault in error and "2.png" in error


def test_validation_scenes_are_never_trained_on(tiny_config, make_pairs, pairs):
    run = udctoolbox.train(tiny_config, val=make_pairs("val", 2, first=1), steps=1)
    assert udctoolbox.evaluate(run.model, pairs)["seen_in_training"] == ["0", "3", "4"]
    assert udctoolbox.train(tiny_config, val="none", steps=1).result["images"] == []


def test_validation_scenes_come_back_neither_mirrored_nor_as_photos(udctool, config_file, pairs):
    shutil.copytree(pairs, "set")
    for half in ("LQ", "HQ"):
        write_frame(f"set/{half}/1.png", Frame(read_frame(f"set/{half}/4.png").pixels[:, ::-1]))
    simulate = ("--generator", "sgm_toled", "--photos", "set/HQ", "--set", "simulate.frame_size=(32,32)")
    code, _, said = udctool("train", config_file, "--data", "set", "--steps", 1, *simulate)
    assert code == 0 and "validation data: 1." in said and "validation scenes: 1.png, 4.png" in said


@pytest.mark.parametrize(("clips", "expected"), [("aaaa", []), ("abbb", ["a/0000"]), ("aaabb", ["b/0003", "b/0004"])])
def test_clips_are_held_out_whole(tiny_config, pairs, clips, expected):
    for half in ("LQ", "HQ"):
        for index, clip in enumerate(clips):
            write_frame(f"set/{half}/{clip}/{index:04d}.png", read_frame(pairs / half / f"{index}.png"))
    assert [image["name"] for image in udctoolbox.train(tiny_config, data="set", steps=1).result["images"]] == expected


def test_accumulation_gives_the_whole_batchs_step(tiny_config, monkeypatch):
    overrides = {"model.norm": "layer", "precision": "fp32", "optimizer": dict(type="SGD", lr=0.1)}
    whole = udctoolbox.train(tiny_config, steps=3, overrides=overrides)
    monkeypatch.setattr(runner, "free_bytes", lambda device: 1)
    parts = udctoolbox.train(tiny_config, steps=3, overrides=overrides)
    assert [run.result["training"]["batchnorm_batch_size"] for run in (whole, parts)] == [4, 1]
    torch.testing.assert_close(*(udctoolbox.load(run.model).state_dict() for run in (whole, parts)))


def test_batchnorm_is_frozen_at_the_end_but_still_learns(tiny_config):
    run = udctoolbox.train(tiny_config, overrides={"stop_after": 15})
    before = load_checkpoint(run.work_dir / "checkpoints")["state_dict"]
    after = udctoolbox.load(udctoolbox.train(tiny_config, resume=True).model).state_dict()
    assert after["stages.0.0.norm1.num_batches_tracked"] == 15
    assert torch.equal(before["model.stages.0.0.norm1.running_var"], after["stages.0.0.norm1.running_var"])
    assert not torch.equal(before["model.stages.0.0.norm1.weight"], after["stages.0.0.norm1.weight"])


def test_ema_is_what_is_saved(tiny_config):
    run = udctoolbox.train(tiny_config, steps=5, overrides={"ema_decay": 0.9})
    checkpoint, saved = load_checkpoint(run.work_dir / "checkpoints"), udctoolbox.load(run.model).head.weight
    assert torch.equal(saved, checkpoint["average"]["head.weight"])
    assert not torch.equal(saved, checkpoint["state_dict"]["model.head.weight"])


def test_the_learning_rate_follows_a_cosine():
    shares = [learning_rate_share(Schedule(final_lr=0.01), progress, 1e-3) for progress in (0, 0.5, 1)]
    assert shares == pytest.approx([1, 0.505, 0.01])


def test_a_diverged_run_stops_with_an_error(udctool, config_file):
    code, _, error = udctool("train", config_file, "--set", "optimizer.lr=100", "--work-dir", "run")
    assert code == 1 and "diverged" in error and not Path("run/model.safetensors").exists()


def test_minutes_end_a_run(tiny_config):
    run = udctoolbox.train(tiny_config, steps=10**6, overrides={"minutes": 0.002})
    assert 0 < run.result["training"]["steps"] < 1000


def test_a_setting_without_effect_is_refused_in_the_users_config_but_not_when_inherited(tiny_config, pairs):
    only = dict(generator=dict(load="sgm_toled"), ratio=1, frame_size=(32, 32))
    Path("own.py").write_text(dump_config(tiny_config | dict(simulate=only | dict(own_scenes=0.5))))
    with pytest.raises(udctoolbox.InputError, match="own_scenes has no effect"):
        udctoolbox.train("own.py")
    with pytest.raises(udctoolbox.InputError, match="has no BatchNorm"):
        udctoolbox.train(tiny_config, overrides={"model.norm": "layer", "schedule.frozen_bn": 0.5})
    with pytest.raises(udctoolbox.InputError, match=r"task\.restorer has no effect"):
        udctoolbox.train("mpgnet_toled_adv", data=pairs, restorer="dwformer-toled")
    for name in bundled_configs().keys() - generator_configs():
        request = Request(name, {"simulate.ratio": 1} if name == "guided" else {})
        request.refuse(config := request.resolve(), ineffective(parse(config), demo=False))


@pytest.mark.parametrize("worse", [False, True])
def test_fine_tuning_is_compared_with_its_start(udctool, config_file, model_file, pairs, worse):
    start = udctoolbox.evaluate(model_file, pairs)["images"][4]["psnr"]
    command = ("train", config_file, "--set", f"model.load={model_file}", "--steps", 4)
    command += ("--set", f"optimizer.maximize={worse}")
    assert "Step 0, the starting model" in udctool(*command, "--set", "stop_after=2").err
    said, result = udctool(*command, "--resume").err, json.loads(Path("work_dirs/tiny/result.json").read_text())
    change = result["mean"]["psnr"] - start
    assert result["training"]["start"]["psnr"] == pytest.approx(start, abs=1e-4)
    assert result["training"]["worse_than_start"] == (change < 0) == worse
    for text in (said, Path("work_dirs/tiny/report.html").read_text()):
        assert f"{change:+.2f} dB against the starting model" in text and ("made the model worse" in text) == worse

import pytest
import torch

import udctoolbox
from udctoolbox.config import load_config
from udctoolbox.registry import GENERATORS, RESTORERS
from udctoolbox.training import launch, session

TAPS = [("unet.encoder.0", "stages.0"), ("unet.decoder.0", "stages.3")]


@pytest.fixture
def config(tiny_config):
    adapters = dict(
        output=dict(type="OutputMatching"),
        features=dict(type="FeatureMatching", taps=TAPS, weight=0.01),
        conv=dict(type="Conv1x1", taps=TAPS[1:]),
    )
    task = dict(tiny_config["task"], type="Distillation", teacher=dict(load=None), adapters=adapters)
    return dict(tiny_config, model=dict(type="PhoneUNet", widths=(8, 8)), task=task, steps=8, ema_decay=0.9)


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("udctoolbox.training.tasks.distillation.Distillation.describe", lambda *_: {})


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def test_teacher_is_unchanged_and_the_student_stands_alone(config, model_file, monkeypatch):
    trainers = []
    monkeypatch.setattr(launch, "run_session", lambda *a: trainers.append(session.run_session(*a)) or trainers[-1])
    run = udctoolbox.distill(config, model_file, device="cpu")
    assert same(trainers[0].task.teacher.state_dict(), udctoolbox.load(model_file).state_dict())
    assert udctoolbox.load(run.model).state_dict().keys() == RESTORERS.build(config["model"]).state_dict().keys()
    assert list(trainers[0].state.losses[-1]) == ["step", "l1", "features.mse", "output.mse"]
    assert len(trainers[0].optimizers["model"].state) == len(list(trainers[0].task.trained.parameters()))

    facts = run.result["distillation"]
    assert facts["student"]["psnr"] == pytest.approx(run.result["mean"]["psnr"])
    scored = udctoolbox.evaluate(model_file, data=config["data"]["train"])["images"][-1]
    assert facts["teacher"]["psnr"] == pytest.approx(scored["psnr"], abs=0.02)
    assert facts["student"]["parameters"] == run.result["training"]["parameters"] and facts["teacher"]["latency_ms"] > 0
    assert "Teacher and student" in run.report.read_text()


def test_resumes_bit_exactly_without_the_teachers_file(config, model_file, no_report):
    teacher = udctoolbox.save(udctoolbox.load(model_file), "teacher.safetensors")
    whole = udctoolbox.distill(config, teacher, work_dir="whole")
    assert udctoolbox.distill(config, teacher, work_dir="halves", overrides={"stop_after": 3}).result is None
    teacher.unlink()
    halves = udctoolbox.distill(config, work_dir="halves", resume=True)
    assert same(*(udctoolbox.load(run.model).state_dict() for run in (whole, halves)))


@pytest.mark.slow
def test_two_ranks_train_the_same_student_as_one(config, model_file):
    options = dict(overrides={"precision": "fp32", "optimizer": dict(type="SGD", lr=0.1)}, device="cpu")
    runs = [udctoolbox.distill(config, model_file, nproc=nproc, **options) for nproc in (1, 2)]
    torch.testing.assert_close(*(udctoolbox.load(run.model).state_dict() for run in runs))
    udctoolbox.distill(
        config,
        model_file,
        nproc=2,
        work_dir="halves",
        **options | dict(overrides=options["overrides"] | {"stop_after": 3}),
    )
    halves = udctoolbox.distill(config, nproc=2, work_dir="halves", resume=True, device="cpu")
    assert same(*(udctoolbox.load(run.model).state_dict() for run in (runs[1], halves)))


def test_lite_student_takes_its_teachers_camera(pairs, no_report):
    stages = dict(optics=dict(type="FittedOptics", frame_size=(32, 48), radius=4), noise=dict(type="FittedNoise"))
    camera = GENERATORS.build(dict(type="Cascade", stages=stages, frame_size=(32, 48)))
    camera.stages["optics"].core.mul_(0.6)
    teacher = RESTORERS.build(dict(type="Guided", camera=camera, widths=(8, 8), depths=(1, 1)))
    small = {"crop_size": 16, "batch_size": 4, "validations": 1, "simulate.pool": 2}
    run = udctoolbox.distill("distill_lite", teacher, data=pairs, steps=2, overrides=small)
    student = udctoolbox.load(run.model)
    assert same(student.camera.state_dict(), camera.state_dict())
    assert run.result["training"]["parameters"] <= 300_000
    assert run.result["mean"]["psnr"] > run.result["input"]["psnr"] + 3


def test_papers_taps_exist():
    config = load_config("distill_restormer_unet_toled")
    with torch.device("meta"):
        models = [RESTORERS.build(model) for model in (config["model"], load_config("restormer_toled")["model"])]
    taps = config["task"]["adapters"]["features"]["taps"]
    assert len(taps) == 7 and all(m.get_submodule(name) for tap in taps for m, name in zip(models, tap, strict=True))


def test_wrong_input_exits_2_with_the_choices(udctool, pairs, model_file, tmp_path):
    def error(config, *options):
        outcome = udctool("distill", config, "--data", pairs, "--set", "crop_size=16", *options)
        assert outcome.code == 2 and not list(tmp_path.glob("work_dirs/*"))
        return outcome.err

    taps = "task.adapters.more=dict(type='GlobalPooling', taps=[('unet.encoder.0', 'stage.9')])"
    assert "Choices: stem, stages.0, down.0" in error("distill_phone", "--teacher", model_file, "--set", taps)
    other = udctoolbox.load(model_file)
    other.info.input_space = "srgb"
    assert "data.space=srgb" in error("distill_phone", "--teacher", udctoolbox.save(other, "srgb.safetensors"))
    assert "--teacher MODEL" in error("distill_phone")
    assert "Expected a restorer" in error("distill_phone", "--teacher", "sgm_toled")
    assert "a DWFormer has none" in error("distill_lite", "--teacher", model_file)
    assert "udctool train" in error("dwformer_toled", "--teacher", model_file)

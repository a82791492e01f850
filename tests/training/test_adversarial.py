from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import udctoolbox
from udctoolbox.config import dump_config, load_config, override
from udctoolbox.inference.cost import count_parameters
from udctoolbox.training.checkpoints import load_checkpoint
from udctoolbox.training.task import TASKS, Batch
from udctoolbox.training.tasks.discriminators import UNetDiscriminator


@pytest.fixture
def config(pairs, model_file):
    small = {"model.stages.blur": dict(width=4, blocks=1), "model.stages.noise.width": 4, "task.discriminator.width": 4}
    run = {"data.train": str(pairs), "steps": 6, "batch_size": 2, "crop_size": 16, "validations": 1}
    return override(load_config("mpgnet_poled"), small | run | {"task.restorer.load": str(model_file)})


def test_the_discriminator_scores_each_pixel_given_the_clean_image():
    discriminator, degraded = UNetDiscriminator().eval(), torch.rand(1, 3, 13, 18)
    assert count_parameters(discriminator) == 4_378_625
    first, second = (discriminator(degraded, torch.rand_like(degraded)) for _ in range(2))
    assert first.shape == (1, 1, 13, 18) and not torch.equal(first, second)


def test_the_supervised_loss_goes_through_the_frozen_restorer(config, model_file):
    restorer = udctoolbox.load(model_file)
    halver = dict(type="Cascade", stages=dict(light=dict(type="ChannelGain", gain=0.5)))
    task = TASKS.build(config["task"] | dict(restorer=restorer), model=halver).train()
    batch = Batch(torch.rand(2, 3, 16, 16), torch.rand(2, 3, 16, 16))
    expected = 10 * (restorer(batch.clean / 2) - restorer(batch.degraded)).abs().mean()
    torch.testing.assert_close(task.generator_losses(batch)["supervised"], expected)
    assert not restorer.training and task.discriminator.training


def test_three_steps_to_one_and_an_exact_resume(config):
    whole = udctoolbox.train(config, work_dir="whole")
    checkpoint = load_checkpoint(Path("whole/checkpoints"))
    assert [checkpoint[f"optimizer.{name}"]["state"][0]["step"] for name in ("model", "discriminator")] == [6, 18]
    assert set(whole.result["noise"]) == {"real", "generated"} and ">generated: PSNR" in whole.report.read_text()
    udctoolbox.train(config, work_dir="parts", overrides={"stop_after": 3})
    parts = udctoolbox.train(config, work_dir="parts", resume=True)
    torch.testing.assert_close(load_file(whole.model), load_file(parts.model), rtol=0, atol=0)


def test_two_ranks_make_a_generator_that_trains_a_restorer(config, spawn, tiny_config):
    Path("gan.py").write_text(dump_config(config))
    process = spawn("train", "gan.py", "--steps", 2, "--nproc", 2, "--work-dir", "gan")
    said = process.communicate()[1]
    assert process.returncode == 0 and "2 x CPU" in said, said
    run = udctoolbox.train(tiny_config, generator="gan", steps=2, overrides={"simulate.frame_size": (32, 32)})
    assert run.result["training"]["steps"] == 2


def test_a_physical_stage_trains_beside_learned_ones(config):
    run = udctoolbox.train(config, steps=1, overrides={"model.stages.blur": dict(type="PSFBlur", psf=[[1, 2, 1]])})
    assert udctoolbox.load(run.model).stages["blur"].psf.flatten().tolist() == [0.25, 0.5, 0.25]


def test_the_restorer_is_asked_for(udctool, pairs):
    code, _, error = udctool("train", "mpgnet_toled", "--data", pairs)
    assert code == 2 and "--restorer MODEL" in error

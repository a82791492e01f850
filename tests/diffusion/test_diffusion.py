import json
import shutil
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch.testing import assert_close

import udctoolbox
from udctoolbox import InputError
from udctoolbox.core.component import ModelInfo
from udctoolbox.data.scenes import dead_leaves
from udctoolbox.diffusion.posterior import Posterior
from udctoolbox.diffusion.pretrained import fetch
from udctoolbox.inference.geometry import restore_view
from udctoolbox.inference.runtime import Runtime
from udctoolbox.layers.tiling import tiled_at_size
from udctoolbox.restorers.diffusion import Diffusion
from udctoolbox.training.task import TASKS, Batch

UNET = Diffusion.example["unet"]
SMALL = {"crop_size": 24, "batch_size": 2, "validations": 1}


@pytest.fixture
def pipeline(tmp_path):
    """A folder as diffusers saves one."""
    from diffusers import DDPMScheduler, UNet2DModel

    arguments = {key: value for key, value in UNET.items() if key != "type"}
    UNet2DModel(**arguments, dropout=0.1).save_pretrained(tmp_path / "pipeline" / "unet")
    scheduler = DDPMScheduler(num_train_timesteps=500, prediction_type="v_prediction")
    scheduler.save_pretrained(tmp_path / "pipeline" / "scheduler")
    return tmp_path / "pipeline"


def fine_tune(pairs, overrides=(), **options):
    overrides = SMALL | dict(overrides)
    return udctoolbox.train("diffusion_toled", data=pairs, steps=6, overrides=overrides, device="cpu", **options)


def weights(run):
    return udctoolbox.load(run.model).state_dict()


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([8, 16, 30]))
def test_tiles_cover_each_image_once(height, width, side):
    images = torch.rand(2, 3, height, width)

    def add_owner(tiles, owners):
        assert max(tiles.shape[-2:]) <= side
        return tiles + owners.view(-1, 1, 1, 1)

    assert_close(tiled_at_size(add_owner, images, side), images + torch.arange(2).view(-1, 1, 1, 1))


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction", "sample"])
def test_predictions_mean_what_they_do_in_diffusers(prediction):
    from diffusers import DDPMScheduler

    denoiser = Diffusion(unet=UNET, schedule=dict(prediction_type=prediction)).denoiser
    sample, timesteps = torch.randn(2, 3, 8, 8), torch.tensor([3, 300])
    scheduler = DDPMScheduler(prediction_type=prediction, clip_sample=False)
    for image, t, ours in zip(sample[:, None], timesteps, denoiser(sample, timesteps), strict=True):
        assert_close(ours, scheduler.step(denoiser.unet(image, t).sample, t, image).pred_original_sample[0])


def test_starts_from_the_pretrained_unet(pipeline, pairs):
    model = udctoolbox.load(fine_tune(pairs, {"optimizer.lr": 0.0}, pretrained=pipeline).model)
    assert_close(model.denoiser.unet.state_dict(), fetch(str(pipeline / "unet")).weights)
    assert (len(model.denoiser.alphas_cumprod), model.denoiser.prediction) == (500, "v_prediction")
    assert model.denoiser.tile == 24 and str(pipeline) not in json.dumps(model.config()) + model.info.licence


@pytest.mark.parametrize("nproc", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_resumes_bit_exactly_without_the_source(pipeline, pairs, nproc):
    whole = fine_tune(pairs, pretrained=pipeline, nproc=nproc)
    assert fine_tune(pairs, {"stop_after": 2}, pretrained=pipeline, work_dir="halves", nproc=nproc).result is None
    shutil.rmtree(pipeline)
    halves = udctoolbox.train("halves/config.py", resume=True, nproc=nproc, device="cpu")
    assert_close(weights(halves), weights(whole), rtol=0, atol=0)
    assert halves.result["estimator"] == whole.result["estimator"]


@pytest.mark.parametrize("sampler", [dict(type="DDPM", steps=3), dict(type="Posterior", steps=2, **Posterior.example)])
def test_is_an_ordinary_seeded_model_with_any_sampler(udctool, pairs, sampler):
    path = udctoolbox.save(Diffusion(**Diffusion.example).use_sampler(sampler), "model.safetensors")
    image = torch.rand(3, 32, 48)
    assert torch.equal(udctoolbox.restore(path, image), udctoolbox.restore(path, image))
    assert udctoolbox.load(path).sampler.config()["type"] == sampler["type"]
    assert udctool("restore", path, pairs / "LQ" / "0.png", "-o", "out").code == 0
    assert restore_view(udctoolbox.load(path), image[None, :, :8, :8], Runtime(), (4, 4, 16, 16)).shape == (1, 3, 8, 8)


def test_a_samplers_camera_brings_its_training_data_and_licence():
    model, sampler = Diffusion(**Diffusion.example), Posterior(**Posterior.example)
    model.info, sampler.camera.info = ModelInfo(training_data=["a"]), ModelInfo(training_data=["b"], licence="CC0")
    path = udctoolbox.save(model.use_sampler(sampler).use_sampler(sampler), "model.safetensors")
    assert udctoolbox.load(path).info == ModelInfo(training_data=["a", "b"], licence="CC0")


@pytest.mark.slow
def test_estimator_learns_and_the_timestep_follows():
    options = dict(model=dict(type="Diffusion", unet=UNET), losses=dict(mse=dict(type="MSE")), estimator_optimizer={})
    task = TASKS.build(dict(type="DiffusionFineTuning", **options))
    optimizer = torch.optim.Adam(task.model.estimator.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=600)
    for step in range(600):
        clean = dead_leaves(128, 128, seed=step)[None, :, :32, :32]
        optimizer.zero_grad()
        sum(task.estimator_losses(Batch(0.6 * clean, clean)).values()).backward()
        optimizer.step()
        schedule.step()
    deviations = torch.tensor([5, 10, 25, 50]) / 255
    noisy = dead_leaves(128, 128, seed=10_000) + deviations.view(-1, 1, 1, 1) * torch.randn(4, 3, 128, 128)
    assert_close(task.model.estimator(noisy), deviations, rtol=0.15, atol=0)
    assert_close(task.model.timestep(noisy), task.model.denoiser.timestep(deviations), rtol=0.2, atol=1)
    scene = dead_leaves(128, 128, seed=10_000)[None]
    assert task.model.estimator(0.6 * scene).item() == pytest.approx(0.4 * scene.square().mean().sqrt().item(), rel=0.5)


@pytest.mark.slow
def test_papers_unets_have_their_published_sizes():
    for large, count in ((False, 93_563_910), (True, 552_814_086)):
        with torch.device("meta"):
            unet = Diffusion(unet=dict(type="DiffUNet", large_model=large)).denoiser.unet
        assert sum(parameter.numel() for parameter in unet.parameters()) == count


@pytest.mark.slow
def test_fine_tunes_deepinvs_checkpoint(pairs, monkeypatch):
    """A random checkpoint stands in for the download."""
    from deepinv.models import DiffUNet

    checkpoint = {name: torch.randn_like(p) / 50 for name, p in DiffUNet(pretrained=None).named_parameters()}
    monkeypatch.setattr("deepinv.models.diffunet.load_state_dict_from_url", lambda *_, **__: checkpoint)
    run = fine_tune(pairs, {"optimizer": dict(type="SGD", lr=0.0)})
    assert_close(dict(udctoolbox.load(run.model).denoiser.unet.named_parameters()), checkpoint)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(unet=dict(type="os.getcwd")), "Choices: DiffUNet, UNet2DModel"),
        (dict(unet=dict(type="DiffUNet", pretrained="weights.pt")), "Unknown DiffUNet key"),
        (dict(unet=dict(UNET, layers_per_blok=1)), "layers_per_block"),
        (dict(unet=dict(UNET, num_class_embeds=3)), "unconditional"),
        (dict(unet=UNET, schedule=dict(beta_schedule="steep")), "noise schedule"),
    ],
)
def test_a_model_file_builds_only_known_networks(arguments, message):
    header = dict(format=1, kind="restorer", config=dict(type="Diffusion", **arguments), info={})
    save_file({}, "model.safetensors", {"udctoolbox": json.dumps(header)})
    with pytest.raises(InputError, match=message):
        udctoolbox.load("model.safetensors")


def test_wrong_sources_exit_2(udctool, pipeline, pairs, model_file, monkeypatch):
    def error(source):
        outcome = udctool("train", "diffusion_toled", "--data", pairs, "--pretrained", source)
        assert outcome.code == 2
        return outcome.err

    assert "not an unconditional UNet2DModel" in error(pairs)
    assert "--pretrained" in error(model_file)
    (pipeline / "vqvae").mkdir()
    assert "on pixels" in error(pipeline)
    monkeypatch.setitem(sys.modules, "diffusers", None)
    assert 'pip install ".[diffusion]"' in error(pipeline)

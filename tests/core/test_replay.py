"""CUDA graphs of a camera's simulation and inversion."""

import gc
import weakref
from copy import deepcopy

import pytest
import torch

import udctoolbox
from udctoolbox.core.replay import replayed
from udctoolbox.core.seeding import seeded

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Counted(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.weight, self.scale, self._function, self._calls = torch.nn.Parameter(torch.ones(())), 1.0, function, 0

    @replayed
    def forward(self, image):
        self._calls += 1
        return self._function(image) * self.weight * self.scale


def repeat(module, times=12):
    images = torch.rand(times, 5, device="cuda")
    with torch.no_grad():
        return images, torch.stack([module(image) for image in images])


def test_replays_follow_inputs_weights_and_attributes():
    module = Counted(torch.sin).cuda()
    with torch.inference_mode():
        repeat(module)
    calls, (images, results) = module._calls, repeat(module)
    assert module._calls == calls and torch.equal(results, images.sin())
    module.weight.data.mul_(2)
    images, results = repeat(module)
    assert module._calls == calls and torch.equal(results, 2 * images.sin())
    module.scale = 2.0
    images, results = repeat(module)
    assert torch.equal(results, 4 * images.sin())
    module.weight.data = torch.ones((), device="cuda")
    images, results = repeat(module)
    assert torch.equal(results, 2 * images.sin()) and module(images[0]).requires_grad
    freed = weakref.ref(module)
    del module
    gc.collect()
    assert freed() is None


def test_what_waits_for_the_gpu_is_not_replayed():
    images, results = repeat(Counted(lambda image: image + image[0].item()).cuda())
    assert torch.equal(results, images + images[:, :1])


@torch.no_grad()
def test_a_replayed_camera_gives_the_same_bits():
    camera, guided = udctoolbox.load("camera-poled").cuda(), udctoolbox.load("guided-poled").cuda()

    def run(camera, guided, index):
        with seeded(index, device="cuda"):
            return guided.prepare(camera(torch.rand(1, 3, *camera.frame_size, device="cuda")))

    for index in range(12):
        assert torch.equal(run(camera, guided, index), run(deepcopy(camera), deepcopy(guided), index))

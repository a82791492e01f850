from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, PngImagePlugin
from torch import nn

import udctoolbox
from udctoolbox import InputError


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    monkeypatch.setattr("udctoolbox.inference.cost._SECONDS", 1e-6)


class Plain(nn.Module):
    """It needs even sizes and PyTorch's default layout, and works in place."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(12, 12, 3, padding=1), nn.BatchNorm2d(12), nn.Dropout())

    def forward(self, image):
        features = self.body(F.pixel_unshuffle(image, 2))
        features = features - features.view(len(image), -1).mean()
        return image.add_(0.1 * F.pixel_shuffle(features, 2))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(
    "given", [lambda net: net, udctoolbox.wrap, torch.compile, torch.jit.script, lambda net: net.compile() or net]
)
def test_a_module_gives_its_own_result_and_is_left_as_it_was(given):
    net, image = Plain(), torch.rand(3, 20, 30)
    before = image.clone()
    restored = udctoolbox.restore(given(net), image, device="cpu")
    assert net.training and not net.body[1].running_mean.any() and torch.equal(image, before)
    torch.testing.assert_close(restored, net.eval().forward(image[None])[0].clamp(0, 1))


def test_a_module_gets_the_type_of_its_weights():
    net, image = Plain(), torch.rand(3, 8, 8)
    torch.testing.assert_close(udctoolbox.restore(net, image), udctoolbox.restore(net.double(), image))


def test_a_size_that_the_network_refuses_is_padded():
    net, image = Plain().eval(), torch.rand(3, 21, 31)
    assert udctoolbox.restore(net, image).shape == image.shape
    expected = net(F.pad(image[None], (0, 1, 0, 1), "reflect"))[0, :, :21, :31].clamp(0, 1)
    torch.testing.assert_close(udctoolbox.restore(udctoolbox.wrap(net, multiple=2), image, device="cpu"), expected)


def test_functions_and_modules_are_scored_measured_and_ranked(pairs):
    def brighten(image):
        return image / 0.6

    result, net = udctoolbox.evaluate(brighten, pairs), Plain().eval()
    assert result["entry"] == "brighten" and result["mean"]["psnr"] > result["input"]["psnr"] + 15
    for model in (net, lambda image: net(image)):
        cost = udctoolbox.measure(model, (32, 32), "cpu")
        assert (cost.parameters, cost.macs) == (12 * 12 * 9 + 12 + 24, 12 * 12 * 9 * 128 * 128)
    rows = udctoolbox.leaderboard([nn.DataParallel(net), brighten], pairs, lpips=False).boards[0].rows
    assert rows[0].name == "brighten" and "Plain" in [row.name for row in rows]


def test_a_tagged_file_is_converted_only_for_a_network_that_names_its_space():
    (tags := PngImagePlugin.PngInfo()).add(b"sRGB", b"\0")
    Image.fromarray(np.full((8, 8, 3), 200, np.uint8)).save("a.png", pnginfo=tags)
    for space, expected in ((None, 100), ("linear", 146)):
        udctoolbox.restore_files(udctoolbox.wrap(lambda x: x / 2, input_space=space), "a.png", str(space))
        assert (np.asarray(Image.open(Path(str(space), "a.png"))) == expected).all()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda image: (image, image), "returned a tuple"),
        (lambda image: image[:, :1], "same shape"),
        (lambda image: (255 * image).byte(), "uint8"),
        (Plain, "instance"),
    ],
)
def test_what_is_no_restorer_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        udctoolbox.restore(model, torch.rand(3, 8, 8))

import io

import numpy as np
import pytest
import torch
from PIL import Image

from udctoolbox import InputError
from udctoolbox.data.scenes import dead_leaves
from udctoolbox.degradations.compression import FACTORS, JPEG, TO_YCC, ChromaSubsampling, standard_tables
from udctoolbox.degradations.jpeg_traces import detect_compression
from udctoolbox.io.images import to_pixels, to_tensor


def saved(image, **options):
    Image.fromarray(to_pixels(image).squeeze()).save(file := io.BytesIO(), "JPEG", **options)
    return Image.open(file)


@pytest.mark.parametrize("quality", [1, 30, 50, 90, 100])
def test_tables_are_libjpegs(quality):
    stored = saved(torch.rand(3, 8, 8), quality=quality).quantization
    assert standard_tables(quality).flatten(1).tolist() == [list(stored[0]), list(stored[1])]


@pytest.mark.parametrize(("channels", "subsampling"), [(3, "4:4:4"), (3, "4:2:2"), (3, "4:2:0"), (1, "4:4:4")])
@pytest.mark.parametrize(("quality", "size"), [(40, (64, 96)), (90, (61, 83))])
def test_matches_libjpeg(channels, subsampling, quality, size):
    image = to_tensor(to_pixels(dead_leaves(*size, seed=quality, space="srgb")[:channels]))
    real = to_tensor(np.atleast_3d(np.array(saved(image, quality=quality, subsampling=subsampling))))
    ours = JPEG(quality=quality, subsampling=subsampling)(image[None])[0]
    # Its integer DCT rounds some coefficients the other way.
    assert (ours - real).square().mean() < 0.06 * (image - real).square().mean()


def test_each_image_draws_its_own_quality():
    images = dead_leaves(32, 32, seed=1).expand(40, -1, -1, -1)
    errors = (JPEG(quality=(20, 95), subsampling=("4:2:0", "4:4:4"), chance=0.5)(images) - images).abs().mean((1, 2, 3))
    assert 8 < (errors == 0).sum() < 32 and len(errors.unique()) > 8


def test_gradients_pass_straight_through():
    image = torch.rand(2, 3, 9, 17, requires_grad=True)
    JPEG()(image).sum().backward()
    assert (image.grad == 1).all()


def test_chroma_subsampling_keeps_luma_and_averages_colour():
    stripes = torch.zeros(1, 3, 8, 8)
    stripes[:, 0, :, ::2] = 1
    before, after = (torch.einsum("yc,nchw->yhw", TO_YCC, x) for x in (stripes, ChromaSubsampling()(stripes)))
    torch.testing.assert_close(after, torch.cat([before[:1], before[1:].mean(2, keepdim=True).expand(2, 8, 8)]))


@pytest.mark.parametrize(
    "options", [dict(quality=0), dict(quality=(90, 50)), dict(subsampling="420"), dict(tables=[[1] * 64])]
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(InputError):
        JPEG(**options)


def noisy_scene(seed, size=(200, 264)):
    return to_tensor(to_pixels(dead_leaves(*size, seed=seed, space="srgb") + 0.01 * torch.randn(3, *size)))


@pytest.mark.parametrize(("quality", "subsampling"), [(75, "4:2:0"), (90, "4:4:4"), (95, "4:2:0")])
def test_compression_is_detected_from_the_pixels(quality, subsampling):
    file = saved(noisy_scene(quality), quality=quality, subsampling=subsampling)
    found = detect_compression(to_tensor(np.array(file)))
    assert found.subsampling == FACTORS[subsampling]
    assert found.luma == pytest.approx(list(file.quantization[0]), rel=0.1, abs=1)


def test_images_that_were_never_compressed_show_no_trace():
    ramp = (torch.arange(256) / 255).expand(3, 64, -1)
    images = [*map(noisy_scene, range(6)), ramp, torch.zeros(1, 64, 64), torch.rand(3, 5, 7), torch.rand(4, 64, 64)]
    assert not any(map(detect_compression, images))

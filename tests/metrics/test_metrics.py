import warnings

import numpy as np
import pytest
import torch
from skimage.color import deltaE_ciede2000, rgb2lab
from torch.testing import assert_close

from udctoolbox import InputError
from udctoolbox.evaluation.protocols import Scorer
from udctoolbox.evaluation.results import mean_scores
from udctoolbox.metrics import perceptual
from udctoolbox.metrics.colour import CIEDE2000, difference
from udctoolbox.metrics.flare import Flare


def near_pair(*size):
    image = torch.rand(2, 3, *size)
    return image, (image + 0.1 * torch.randn_like(image)).clamp(0, 1)


@pytest.fixture(scope="module")
def lpips_pair():
    """Ours and the package's, on the same random backbone."""
    import lpips

    ours = perceptual.LPIPS(pretrained=False)
    with warnings.catch_warnings(action="ignore"):
        theirs = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
    weights = ours.features.state_dict()
    theirs.net.load_state_dict({key: weights[key.partition(".")[2]] for key in theirs.net.state_dict()})
    return ours, theirs


@pytest.mark.parametrize("size", [(16, 17), (129, 20), (199, 33)])
def test_lpips_in_bands_equals_the_package_on_whole_frames(lpips_pair, monkeypatch, size):
    monkeypatch.setitem(perceptual._BAND_PIXELS, "cpu", 1)
    (ours, theirs), (image, reference) = lpips_pair, near_pair(*size)
    with torch.no_grad():
        assert_close(ours(image, reference), theirs(image, reference, normalize=True).flatten(), rtol=1e-4, atol=0)
        assert_close(ours.against(list(image), reference[0]), ours(image, reference[[0, 0]]))


def test_lpips_has_finite_gradients_and_refuses_what_it_cannot_score(lpips_pair):
    image, reference = near_pair(16, 16)
    (gradient,) = torch.autograd.grad(lpips_pair[0](image.requires_grad_(), reference).sum(), image)
    assert gradient.isfinite().all() and gradient.any()
    with pytest.raises(InputError, match="4 channels"):
        lpips_pair[0](torch.rand(1, 4, 32, 32), torch.rand(1, 4, 32, 32))


def test_lpips_alex_equals_the_package_and_leaves_the_random_state_alone():
    import lpips

    before = torch.get_rng_state()
    ours = perceptual.LPIPSAlex(pretrained=False)
    assert torch.equal(torch.get_rng_state(), before)
    with warnings.catch_warnings(action="ignore"):
        theirs = lpips.LPIPS(net="alex", pnet_rand=True, verbose=False)
    weights = ours.features.state_dict()
    theirs.net.load_state_dict({key: weights[key.partition(".")[2]] for key in theirs.net.state_dict()})
    image, reference = near_pair(31, 70)
    assert_close(ours(image, reference), theirs(image, reference, normalize=True).flatten(), rtol=1e-4, atol=0)


@pytest.mark.slow
def test_pretrained_lpips_finds_blur_worse_than_a_slight_gain():
    image = torch.rand(1, 3, 64, 64)
    blurred = torch.nn.functional.avg_pool2d(image, 3, 1, 1)
    gain, blur = perceptual.LPIPS().against([0.95 * image[0], blurred[0]], image[0])
    assert gain < 0.02 < 0.2 < blur


def test_scores_name_their_backbone_whatever_the_spelling():
    assert list(Scorer(extra=["lpips", "lpips_alex", "LPIPS"]).configs) == ["psnr", "ssim", "lpips_vgg", "lpips_alex"]


@pytest.mark.parametrize("far", [False, True])
def test_ciede2000_equals_scikit_images(far):
    image, reference = near_pair(40, 50)
    image = torch.rand_like(image) if far else image
    lab = (rgb2lab(half.permute(0, 2, 3, 1).double().numpy()) for half in (image, reference))
    assert np.allclose(CIEDE2000()(image, reference), deltaE_ciede2000(*lab).mean((1, 2)), rtol=1e-4)


def test_ciede2000_of_sharmas_first_pair():
    first, second = torch.tensor([[50, 2.6772, -79.7751], [50, 0, -82.7485]])
    assert difference(first, second) == pytest.approx(2.0425, abs=1e-4)


def test_flare_sees_only_the_surroundings_of_sources():
    reference = torch.full((1, 3, 100, 100), 0.2)
    reference[..., 20, 20] = 1
    image = reference + 0.1
    image[..., 20, 20] = image[..., 40:, :] = 0
    assert Flare(radius_px=10)(image, reference).item() == pytest.approx(20, abs=1e-3)


def test_an_image_without_a_source_has_no_flare_score_and_no_part_in_the_mean():
    dull = torch.full((3, 32, 32), 0.2)
    lit = dull.clone()
    lit[:, 5, 5] = 1
    scores = [Scorer(extra=["Flare"])(reference + 0.1, reference) for reference in (dull, lit)]
    assert scores[0]["flare_psnr"] is None
    assert mean_scores(scores)["flare_psnr"] == pytest.approx(20, abs=1e-3)

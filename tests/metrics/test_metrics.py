import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import binary_erosion
from skimage.color import deltaE_ciede2000, rgb2lab
from skimage.metrics import structural_similarity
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


@given(st.integers(30, 150), st.integers(30, 60), st.integers(0, 999))
def test_masked_scores_are_those_of_the_pixels_in_the_mask(height, width, seed):
    rng = np.random.default_rng(seed)
    reference = rng.uniform(0, 0.9, (height, width, 3)).astype(np.float32)
    image, mask = reference + rng.uniform(0, 0.1, reference.shape).astype(np.float32), np.ones((height, width), bool)
    for top, left in rng.integers(12, (height, width), (3, 2)):
        mask[top : top + 9, left : left + 14] = False
    options = dict(gaussian_weights=True, use_sample_covariance=False, channel_axis=2, data_range=1, full=True)
    expected = {
        "psnr": -10 * np.log10(np.mean((image - reference)[mask] ** 2.0)),
        "ssim": structural_similarity(image, reference, **options)[1][binary_erosion(mask, np.ones((11, 11)))].mean(),
        "ciede2000": deltaE_ciede2000(rgb2lab(image), rgb2lab(reference))[mask].mean(),
    }
    image[~mask], reference[~mask] = 1, 0
    halves = (torch.from_numpy(half).permute(2, 0, 1) for half in (image, reference))
    assert Scorer(extra=["CIEDE2000"])(*halves, torch.from_numpy(mask)) == pytest.approx(expected, rel=1e-4)


def test_flare_and_lpips_ignore_what_a_mask_leaves_out(lpips_pair):
    reference = 0.8 * torch.rand(3, 64, 64)
    reference[:, 30, 30] = 1
    image, mask = reference + 0.1, (torch.arange(64) < 32).expand(64, -1)
    spoiled = image.where(mask, 0)
    assert Flare().within([image, spoiled], reference, mask).tolist() == pytest.approx([20, 20], abs=1e-3)
    whole = lpips_pair[0].against([image], reference).item()
    first, second = lpips_pair[0].within([image, spoiled], reference, mask).tolist()
    assert first == pytest.approx(second) and first == pytest.approx(whole, rel=0.2)


@pytest.mark.parametrize("metric", ["LPIPS", "LPIPSAlex"])
def test_weights_that_cannot_be_downloaded_are_a_failure_not_bad_input(udctool, pairs, monkeypatch, metric):
    def offline(*arguments, **options):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *names: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", offline)
    done = udctool("evaluate", pairs / "LQ", "--data", pairs, "--metric", metric)
    assert done.code == 1 and "Cannot download" in done.err

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from udctoolbox.data.alignment import align_pairs
from udctoolbox.data.layouts import find_pairs
from udctoolbox.data.lazy import LazyImage
from udctoolbox.data.pairs import Pair
from udctoolbox.data.scenes import dead_leaves

SIZE = (160, 224)
COMB = np.array([[0.1, 0, 0.2, 0, 0.4, 0, 0.2, 0, 0.1]])


def scene(seed, size=SIZE):
    """Reduced, so that a small frame holds many edges and none is sharper than a lens makes it."""
    image = dead_leaves(2 * size[0], 2 * size[1], seed).permute(1, 2, 0).numpy()
    return 0.05 + 0.7 * cv2.pyrDown(image).clip(0, 1)


def captured(clean, haze=0.4):
    light = (1 - haze) * cv2.filter2D(clean, -1, COMB) + haze * cv2.GaussianBlur(clean, (0, 0), 20)
    return light * (0.8, 0.7, 0.5) + np.random.default_rng(0).normal(0, 0.002, clean.shape)


def pair(degraded, clean, name="0"):
    pixels = ((255 * half).round().clip(0, 255).astype(np.uint8) for half in (degraded, clean))
    return Pair(name, *(LazyImage.of_array(name, half) for half in pixels))


def moved(image, right=0.0, down=0.0, degrees=0.0, scale=1.0):
    matrix = cv2.getRotationMatrix2D((image.shape[1] / 2, image.shape[0] / 2), degrees, scale)
    matrix[:, 2] += right, down
    return cv2.warpAffine(image, matrix, image.shape[1::-1], flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT)


def psnr(aligned, clean):
    errors = aligned.pixels()[1] / 255 - clean
    return -10 * np.log10(np.mean(errors[... if aligned.mask is None else aligned.valid()] ** 2))


@settings(max_examples=8)
@given(st.integers(0, 99), st.floats(3, 25), st.floats(-20, 20), st.floats(-4, 4), st.floats(0.95, 1.05))
def test_any_small_motion_is_undone_on_the_clean_half_alone(seed, right, down, degrees, scale):
    clean = scene(seed)
    given = pair(captured(clean), moved(clean, right, down, degrees, scale))
    (aligned,) = align_pairs([given]).pairs
    assert aligned.degraded is given.degraded and aligned.pixels()[1].dtype == np.uint8
    assert psnr(aligned, clean) > 38 and aligned.valid().mean() > 0.65


@pytest.mark.parametrize(
    "camera",
    [
        lambda wide: cv2.resize(wide, None, fx=1.7, fy=1.7, interpolation=cv2.INTER_LANCZOS4),
        lambda wide: np.rot90(wide),
        lambda wide: wide[:, ::-1],
    ],
)
def test_the_clean_half_may_come_from_another_camera(camera):
    wide = scene(1, (220, 260))
    clean = wide[30:190, 20:244]
    (aligned,) = align_pairs([pair(captured(clean), camera(wide))]).pairs
    assert psnr(aligned, clean) > 36 and aligned.valid().mean() > 0.99


def test_lens_distortion_and_parallax_are_followed():
    clean = scene(2, (256, 320))
    y, x = np.mgrid[-128:128, -160:160].astype(np.float32)
    lens = 1 + 0.04 * (x * x + y * y) / 200**2
    near = 5 * np.exp(-((((x - 40) ** 2 + y**2) / 60**2) ** 2))
    for across, least in ((x * lens, 40), (x * lens + near, 35)):
        other = cv2.remap(clean, across + 164, y * lens + 128, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT)
        (aligned,) = align_pairs([pair(captured(clean), other)]).pairs
        assert psnr(aligned, clean) > least and aligned.valid()[60:200, 130:270].mean() > 0.9


@pytest.mark.parametrize("size", [(48, 48), (49, 130), SIZE])
@pytest.mark.parametrize("haze", [0, 0.8])
def test_pairs_in_place_pass_untouched_with_their_common_offset(size, haze):
    pairs = [pair(moved(captured(clean := scene(n, size), haze), down=1), clean, str(n)) for n in range(3)]
    result = align_pairs(pairs)
    assert all(a is b for a, b in zip(result.pairs, pairs, strict=True)) and not result.changed
    assert result.offset == pytest.approx((1, 0), abs=0.3)


def test_a_moved_pair_is_brought_to_the_offset_and_exposure_of_the_others():
    scenes, gain = [scene(n) for n in range(4)], np.array([1.25, 1.2, 1.05])
    given = [*scenes[:2], moved(scenes[2], 6, -4, 1) * gain, scenes[3] * 0.7]
    pairs = [pair(moved(captured(s), down=1), g, str(n)) for n, (s, g) in enumerate(zip(scenes, given, strict=True))]
    result = align_pairs(pairs)
    assert list(result.changed) == ["2", "3"] and result.pairs[3].mask is None
    assert psnr(result.pairs[2], scenes[2]) > 35 and psnr(result.pairs[3], scenes[3]) > 35
    assert not align_pairs(result.pairs).changed


def test_a_clipped_lamp_stays_white_when_its_scene_is_dimmed():
    scenes = [scene(n) for n in range(3)]
    bright = scenes[2] * 1.3
    bright[20:26, 20:26] = 1
    pairs = [pair(captured(s), bright if n == 2 else s, str(n)) for n, s in enumerate(scenes)]
    clean = align_pairs(pairs).pairs[2].pixels()[1]
    assert (clean[20:26, 20:26] == 255).all() and clean.mean() / 255 == pytest.approx(scenes[2].mean(), rel=0.05)


@pytest.mark.parametrize("half", [0, 1])
def test_an_object_in_one_half_is_masked(half):
    scenes = [scene(3), scene(3)]
    scenes[half][60:110, 90:140] = scene(4)[:50, :50]
    (aligned,) = align_pairs([given := pair(captured(scenes[0]), scenes[1])]).pairs
    assert (
        aligned.clean is given.clean and aligned.valid()[60:110, 90:140].mean() < 0.1 and aligned.valid().mean() > 0.8
    )


def test_flare_is_neither_masked_nor_followed_nor_taken_for_exposure():
    scenes = [scene(n) for n in range(3)]
    y, x = np.mgrid[-60:100, -90:134, :1][:2]
    flare = 40 / (30 + x * x + y * y) * 3 + 0.4 * np.exp(-np.minimum(x * x, (y - x / 3) ** 2) / 6) + 0.1
    scenes[0][57:63, 87:93] = 1
    halves = [(captured(scenes[0]) + flare, moved(scenes[0], 5, 3)), *((captured(s), s) for s in scenes[1:])]
    aligned = align_pairs([pair(*both, str(n)) for n, both in enumerate(halves)]).pairs[0]
    assert aligned.valid()[8:-8, 8:-8].all() and psnr(aligned, scenes[0]) > 35


def test_a_chart_of_text_is_aligned():
    chart, random = np.full((*SIZE, 3), 255, np.uint8), np.random.default_rng(0)
    for row in range(16, SIZE[0], 20):
        cv2.putText(
            chart, "".join(random.choice(list("abcdefghkm  "), 40)), (2, row), 0, 0.6, (0, 0, 0), 2, cv2.LINE_AA
        )
    clean = cv2.GaussianBlur(chart / np.float32(255), (0, 0), 0.8)
    assert not align_pairs([pair(captured(clean), clean)]).changed
    assert psnr(align_pairs([pair(captured(clean), moved(clean, 7, 19))]).pairs[0], clean) > 33


def test_unrelated_blank_and_tiny_pairs_are_named():
    one, other, black = scene(0), scene(1), np.zeros((*SIZE, 3))
    halves = dict(good=(one, one), odd=(one, other), blank=(black, one), void=(black, black), tiny=(one[:40],) * 2)
    result = align_pairs([pair(*both, name) for name, both in halves.items()])
    assert [p.name for p in result.pairs] == ["good"] and "48 px" in result.rejected.pop("tiny")
    assert len(result.rejected) == 3 and all("unrelated" in reason for reason in result.rejected.values())


@pytest.mark.parametrize("display", ["Toled", "Poled"])
def test_real_pairs_pass_untouched_and_are_recovered_when_moved(samples, display):
    first, second = pairs = find_pairs(samples / "udc2020" / display)
    assert not (result := align_pairs(pairs)).changed and not result.rejected
    degraded, clean = (half / np.float32(255) for half in second.pixels())
    aligned = align_pairs([first, pair(degraded, moved(clean, 28, -17, 0.9, 1.02), "moved")]).pairs[1]
    assert aligned.valid().mean() > 0.9 and psnr(aligned, clean) > 42

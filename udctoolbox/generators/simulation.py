"""An endless, seeded series of simulated pairs."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.camera.model import Camera
from udctoolbox.camera.optics import CLIPPED
from udctoolbox.core.files import PathLike
from udctoolbox.core.seeding import derive_seed, seeded
from udctoolbox.data.scenes import dead_leaves
from udctoolbox.degradations.compression import JPEG
from udctoolbox.errors import InputError
from udctoolbox.generators.base import Generator
from udctoolbox.generators.lighting import add_lamps, paint, surroundings, unclip, unknown_spikes, vary_exposure
from udctoolbox.io.colour import check_space, convert
from udctoolbox.io.geometry import Geometry
from udctoolbox.io.images import list_images, read_image, read_photo
from udctoolbox.layers.padding import mirrored

DEFAULT_SIZE = (1024, 2048)
_JPEG_QUALITIES = (80, 98)  # as phones save photos
_NIGHTS = 0.2  # the share of scenes with lamps that are dark otherwise
_PATTERN_ERROR = (
    0.6  # of the calibrated ripples and far diffraction orders, at most, as held-out pairs of UDC 2020 show
)


class Simulation:
    """Pair ``i`` is a function of the generator, the photos, the seed and ``i`` alone.

    Scenes are the photos in turn, or procedural ones. With a ``size``, or a generator that has a frame size, photos
    are turned, scaled and cut to fill it; otherwise they keep their own. Later rounds mirror them at random.
    """

    def __init__(
        self,
        generator: Generator,
        photos: PathLike | None = None,
        *,
        seed: int = 0,
        size: Sequence[int] | None = None,
        photo_space: str | None = None,
        skip: PathLike | None = None,
    ) -> None:
        check_space(photo_space or "srgb")
        if size is not None and min(size) < 1:
            raise InputError(f"A frame's height and width must be positive, not {tuple(size)}.")
        self.generator, self.seed, self.photo_space = generator, seed, photo_space
        self.size = tuple(size) if size else generator.frame_size or (None if photos else DEFAULT_SIZE)
        self.photos: list[Path] = []
        self.own_scenes: Sequence[Path] = ()
        """Clean frames of real pairs, in the generator's space, which are remixed into ``own_share`` of the scenes."""
        self.own_share = 0.0
        self.lamps = self.exposure = self.jpeg = self.binned = self.vivid = 0.0
        """See the config's ``simulate``. All but ``jpeg`` and ``vivid`` need a ``Camera``."""
        if photos is not None:
            if not Path(photos).is_dir():
                raise InputError(f"There is no folder of photos {photos}.")
            self.photos = list_images(photos, skip)
            if not self.photos:
                raise InputError(f"{photos} holds no PNG, JPEG, TIFF or .npy images.")

    def scene(self, index: int) -> Tensor:
        """Clean frame ``index`` as (C, H, W) on the CPU. Threads may call this."""
        seed, info = derive_seed(self.seed, "scene", index), self.generator.info
        rng = np.random.default_rng(seed)
        peak = info.input_range[1]
        if self.own_share and self.own_scenes and self.size and rng.random() < self.own_share:
            own = read_image(self.own_scenes[int(rng.integers(len(self.own_scenes)))], peak)
            return _remix(own, self.size, peak, rng, keep_white=bool(self.lamps))
        if not self.photos:
            assert self.size
            scene = dead_leaves(self.size[0], self.size[1], seed, info.input_space)
            return _add_lights(scene, peak, rng) if peak > 1 else scene
        path = self.photos[index % len(self.photos)]
        hdr = peak > 1 and path.suffix.lower() == ".npy"  # which is always linear
        photo, space = read_photo(path, "linear" if hdr else self.photo_space, "srgb", peak)
        if self.size and photo.shape[1:] != self.size:
            photo = fill(photo, self.size, rng).clamp(0, peak)
        if index >= len(self.photos):
            photo = photo.flip([axis for axis in (1, 2) if rng.random() < 0.5])
        return convert(photo, space, info.input_space)

    @torch.no_grad()
    def degrade(self, index: int, scene: Tensor) -> Tensor:
        """The degraded half of pair ``index``, on the generator's device."""
        return self._capture(self.generator, index, scene)

    def _capture(self, generator: Generator, index: int, scene: Tensor) -> Tensor:
        with seeded(self.seed, "degrade", index, device=generator.device):
            return generator(scene.to(generator.device)[None])[0]

    @torch.no_grad()
    def pair(self, index: int, scene: Tensor) -> tuple[Tensor, Tensor]:
        """The degraded and the clean half of pair ``index``, with its lamps, exposure, binning and compression."""
        rng, camera = np.random.default_rng(derive_seed(self.seed, "pair", index)), self.generator
        if self.vivid and rng.random() < self.vivid:
            scene = paint(scene, 0.97 * camera.info.input_range[1], rng)  # below the level that passes for a lamp
        clean = scene
        if self.lamps or self.exposure:
            assert isinstance(camera, Camera)
            camera = _plausible(camera, rng)
            scene, clean = self._relight(camera, scene.to(camera.device), rng)
        degraded = self._capture(camera, index, scene)
        if (draw := rng.random()) < self.binned:
            assert isinstance(self.generator, Camera)
            view = self.generator.view(Geometry(scale=0.5))
            degraded = view.complete(view.cut(degraded[None]))[0]
        elif draw < self.binned + self.jpeg and len(degraded) == 3:
            with seeded(self.seed, "jpeg", index):
                degraded = JPEG(quality=_JPEG_QUALITIES, subsampling=("4:2:0", "4:2:0", "4:4:4"))(degraded[None])[0]
        return degraded, clean

    def _relight(self, camera: Camera, scene: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """The scene with its surroundings and its light above white, and what a clean camera records of it."""
        optics, margin = camera.optics, camera.optics.margin
        white = float(optics.to_light(torch.tensor(optics.peak)))
        light = optics.to_light(scene) / white
        light = vary_exposure(light, self.exposure, rng) if self.exposure else light
        lit = rng.random() < self.lamps
        light = light * rng.uniform(0.05, 0.3) if lit and self.exposure and rng.random() < _NIGHTS else light
        if self.lamps and (clipped := scene.amin(0, keepdim=True) >= CLIPPED * optics.peak).any():
            light = unclip(light, clipped.float(), rng)
        canvas = surroundings(optics, light, rng)
        frame = canvas[:, margin : margin + light.shape[1], margin : margin + light.shape[2]]
        if lit:
            add_lamps(canvas, margin, rng)
        clean = optics.from_light(frame.clamp(0, 1) * white)
        if self.lamps and canvas.amax() > 2:
            frame += unknown_spikes(optics, canvas, rng)
        return optics.from_light(canvas * white), clean


def _plausible(camera: Camera, rng: np.random.Generator) -> Camera:
    """A copy with errors in its fine patterns. Its exposure is exact, since no restorer could learn such errors."""
    other = deepcopy(camera)
    optics = other.optics
    optics.exposure_jitter.zero_()
    for ripples in (optics.stripes, optics.bands):
        ripples += rng.uniform(0, _PATTERN_ERROR) * ripples.roll(int(rng.integers(ripples.shape[1])), 1).clamp(
            -0.02, 0.02
        )
    taps = (np.arange(optics.orders.shape[1]) - optics.orders.shape[1] // 2) * optics.cell
    errors = (rng.normal(0, 0.5) + rng.normal(size=(len(taps), len(taps)))) * (
        np.hypot(taps[:, None], taps) > optics.radius
    )
    optics.orders *= 1 + rng.uniform(0, _PATTERN_ERROR) * torch.from_numpy(errors).to(optics.orders)
    return other


def fill(photo: Tensor, size: tuple[int, ...], rng: np.random.Generator | None = None) -> Tensor:
    """A photo (C, H, W) that is turned, cut and scaled to ``size``: a random part of it, or else its middle."""
    height, width = size
    if (photo.shape[1] - photo.shape[2]) * (height - width) < 0:
        photo = photo.rot90(1, (1, 2))
    scale = min(photo.shape[1] / height, photo.shape[2] / width)
    rows, columns = max(1, round(height * scale)), max(1, round(width * scale))
    spare = np.array([photo.shape[1] - rows, photo.shape[2] - columns])
    top, left = rng.integers(spare + 1) if rng else spare // 2
    window = photo[None, :, top : top + rows, left : left + columns]
    return F.interpolate(window, size, mode="bicubic", antialias=True)[0]


def _remix(scene: Tensor, size: tuple[int, ...], peak: float, rng: np.random.Generator, keep_white: bool) -> Tensor:
    """Another scene with the same fine detail: turned, mirrored, moved and recoloured, but never resampled."""
    if rng.random() < 0.5:
        scene = scene.transpose(1, 2)
    rows, columns = (
        mirrored(torch.arange(side) + int(rng.integers(2 * length)), length)
        for side, length in zip(size, scene.shape[1:], strict=True)
    )
    order = rng.permutation(len(scene)) if len(scene) == 3 and rng.random() < 0.5 else np.arange(len(scene))
    gain = torch.from_numpy(rng.uniform(0.6, 1.4) * rng.uniform(0.85, 1.15, (len(scene), 1, 1))).float()
    scene = scene[order.tolist()][:, rows].index_select(2, columns)
    return (torch.where(scene >= CLIPPED * peak, peak, scene * gain) if keep_white else scene * gain).clamp_(0, peak)


def _add_lights(scene: Tensor, peak: float, rng: np.random.Generator) -> Tensor:
    """Small lamps far brighter than white, which are what makes flare."""
    _, height, width = scene.shape
    for _ in range(rng.integers(1, 6)):
        row, column = rng.integers((height, width))
        distance = torch.hypot(torch.arange(height)[:, None].float() - row, torch.arange(width).float() - column)
        colour = torch.from_numpy(rng.uniform(0.6, 1, (3, 1, 1))).float() * peak ** rng.uniform(0.4, 1)
        scene = torch.maximum(scene, colour * (rng.uniform(2, 8) - distance).clamp(0, 1))
    return scene

"""Plausible under-display cameras, drawn at random, for the pretrained start. None is fitted to a capture."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.camera.model import Camera
from udctoolbox.camera.noise import REACH, FittedNoise
from udctoolbox.camera.optics import FittedOptics, Haze
from udctoolbox.degradations.sensor import Demosaic

WAVELENGTHS = torch.tensor([610.0, 530.0, 470.0]) / 530


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def normal(rng: np.random.Generator, deviation: float, *shape: int) -> Tensor:
    return torch.from_numpy(rng.normal(0, deviation, shape)).float()


def random_core(radius: int, chances: tuple[float, ...], rng: np.random.Generator) -> Tensor:
    """Diffraction orders of slits, of a grid of holes, or of neither, each blurred by the lens, on a smooth skirt."""
    taps, kind = torch.arange(-radius, radius + 1.0), rng.choice(["slits", "grid", "smooth"], p=chances)
    lens, axes = rng.uniform(0.3, 0.9), []
    for dense in rng.permutation([kind == "slits", False]):
        spacing = log_uniform(rng, 1.7, 4.5) if dense else rng.uniform(5, 18)
        orders = torch.arange(-12, 13.0)
        if dense:
            weights = (orders * spacing / rng.uniform(5, 18)).sinc().square()
        else:
            weights = (log_uniform(rng, 0.03, 0.3) * (kind == "grid") / orders.square().clamp(min=1)).index_fill(
                0, torch.tensor(12), 1
            )
        places = WAVELENGTHS[:, None, None] * spacing * orders[:, None] + rng.uniform(-0.7, 0.7) * (rng.random() < 0.5)
        width = (lens**2 + (0.04 * places) ** 2).sqrt()
        axes.append((weights[:, None] * (-((taps - places) / width).square() / 2).exp() / width).sum(1))
    core = axes[0][:, :, None] * axes[1][:, None]
    skirt = (taps[:, None].square() + taps.square() + rng.uniform(1, 4) ** 2) ** -rng.uniform(1.1, 1.8)
    share = rng.uniform(0.2, 0.7) if kind == "smooth" else rng.uniform(0, 0.25)
    core = (1 - share) * core / core.sum((1, 2), keepdim=True) + share * skirt / skirt.sum()
    return core.lerp(F.avg_pool2d(core, 3, 1, 1), -max(0, rng.uniform(-0.6, 0.6)))  # the clean camera may be the softer


def random_orders(side: int, rng: np.random.Generator) -> Tensor:
    """Far diffraction orders (3, side, side) on both axes, with a sum of zero and absolute values that sum to one."""
    taps, orders = (torch.arange(side) - side // 2).abs(), torch.zeros(3, side, side)
    for axis in (orders[:, side // 2], orders[:, :, side // 2]):
        for _ in range(rng.integers(1, 4)):
            distance = taps - WAVELENGTHS[:, None] * rng.uniform(4, side // 2 - 1)
            axis += rng.normal() * (-(distance / rng.uniform(0.6, 2)).square()).exp()
    return (orders - orders.mean((1, 2), keepdim=True)) / orders.abs().sum((1, 2), keepdim=True)


def demosaicing(pattern: str) -> Tensor:
    """The filter from white noise at the sites of a 2x2 block to bilinearly demosaiced noise."""
    side = 2 * REACH + 1
    impulses = F.pixel_shuffle(F.pad(torch.eye(12)[:, :, None, None], (REACH,) * 4), 2)
    response = F.pixel_unshuffle(Demosaic(pattern=pattern)(impulses), 2).transpose(0, 1).flip(2, 3)
    return (response / response.square().sum((1, 2, 3)).mean().sqrt()).view(12, 12, side, side)


def random_camera(size: tuple[int, int], rng: np.random.Generator) -> tuple[Camera, Camera]:
    """A camera as calibration might find it, and the true one, which differs from it."""
    space = "srgb" if rng.random() < 0.4 else "linear"
    optics = FittedOptics(frame_size=size, radius=16, degree=0, cell=4, space=space)
    hazy = (
        rng.uniform(0.1, 0.65 if space == "srgb" else 0.45)
        if rng.random() < (0.9 if space == "srgb" else 0.6)
        else rng.uniform(0.72, 0.88)
    )
    transmission = rng.uniform(0.8, 1.2) if space == "srgb" else rng.uniform(0.5, 1.1)
    tint = normal(rng, 0.03 if space == "srgb" else 0.25 * hazy, 3, 1, 1).exp() * transmission
    optics.core = (
        random_core(16, (0.6, 0.2, 0.2) if space == "linear" and hazy < 0.7 else (0.1, 0.5, 0.4), rng)
        * tint
        * (1 - hazy)
    )[None]
    radii, angles = optics.haze_pattern.shape[1:]
    optics.haze_profile = torch.linspace(0, -rng.uniform(-0.5, 3.5), radii) + normal(rng, 0.2, 1, radii).cumsum(1)
    spikes = torch.zeros(angles)
    for count in (4, int(rng.choice([4, 8, 16]))):
        spikes[rng.integers(2) * angles // count // 2 :: angles // count] += rng.uniform(0, 1.5)
    optics.haze_pattern = (spikes + normal(rng, 0.3, 1, 1, angles // 2).repeat(1, 1, 2)).repeat(3, radii, 1)
    total = Haze(optics, optics.cell).kernel.sum((1, 2))[:, None]
    optics.haze_profile = optics.haze_profile + (hazy * tint[:, 0] / total).log()
    rows, columns = (torch.linspace(-1, 1, n).square() for n in optics.shading.shape[1:])
    optics.shading = (-rng.uniform(0, 0.5) * rng.random() * (rows[:, None] + columns - 0.7)).repeat(3, 1, 1)
    optics.outside = torch.full_like(optics.outside, -rng.uniform(0, 1.5))
    optics.scene_contrast = torch.tensor(log_uniform(rng, 1e-4, 1e-3) * (3 if space == "srgb" else 1))
    optics.shift_jitter, optics.blur_jitter = (torch.full((2, 2), rng.uniform(0.02, most)) for most in (0.15, 0.3))

    sensor, deviation = (
        FittedNoise(),
        log_uniform(rng, *(0.4, 2.5) if space == "srgb" else (1.0, 6.5)) / 255,
    )  # at half of white
    shot = 0.2 if space == "srgb" else 0.96
    sensor.curve = deviation**2 * (1 - shot + 2 * shot * sensor.knots()) * normal(rng, 0.3, 3, 1).exp()
    if rng.random() < (0.4 if space == "srgb" else 0.9):
        sensor.correlation = sensor.hot_footprint = demosaicing(str(rng.choice(["RGGB", "BGGR", "GRBG", "GBRG"])))
    sensor.hot_rate, sensor.hot_height = torch.full((12,), 1e-4 * rng.random()), torch.linspace(0.01, 0.06, 32)
    sensor.misfit = torch.tensor(log_uniform(rng, 1, 12 if space == "srgb" else 1.5))
    known = Camera(stages=dict(optics=optics, noise=sensor))

    true = FittedOptics(**optics.arguments)
    true.load_state_dict(optics.state_dict())
    error = log_uniform(rng, 0.12 if space == "srgb" else 0.03, 0.6) * (1 - hazy)
    true.haze_jitter = torch.tensor(0.4 * error)
    true.haze_profile += normal(rng, 0.06 * error, 1, radii).cumsum(1) + normal(rng, 0.3 * error, 1)
    true.haze_pattern += normal(rng, error, 1, 1, angles) + normal(rng, error, 1, radii, angles)
    true.shading += normal(rng, 0.15 * error, 1, *true.shading.shape[1:])
    if space == "linear":  # the display's moire, and orders that the calibration missed
        phases = torch.arange(true.stripes.shape[1]) * rng.uniform(0.5, 2.5)
        true.stripes += phases.sin() * normal(rng, 0.004 * rng.random(), len(true.stripes), 1)
        true.orders += random_orders(true.orders.shape[1], rng) * hazy * tint * rng.uniform(0, 0.06)
    true.core += true.core * normal(rng, error, 1, 1, *true.core.shape[2:])
    true.core *= optics.core.sum((2, 3), keepdim=True) / true.core.sum((2, 3), keepdim=True)
    cameras = known, Camera(stages=dict(optics=true, noise=sensor))
    for camera in cameras:
        camera.info.input_space = space
    return cameras

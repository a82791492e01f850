"""Sampling from the posterior that a calibrated camera and the denoiser's prior define."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from udctoolbox.camera.model import Camera
from udctoolbox.camera.optics import CLIPPED
from udctoolbox.diffusion.base import Denoiser
from udctoolbox.diffusion.samplers import Reverse
from udctoolbox.errors import InputError
from udctoolbox.layers.solvers import conjugate_gradients
from udctoolbox.registry import SAMPLERS

_EXAMPLE_STAGES = dict(optics=dict(type="FittedOptics", frame_size=(32, 48), radius=2), noise=dict(type="FittedNoise"))


@SAMPLERS.register_module()
class Posterior(Reverse):
    """Samples clean frames that explain the degraded one through a calibrated camera's linear part.

    At each step the denoiser's prediction is taken as the mean of a white Gaussian and conditioned on the frame. That
    is exact if images are white Gaussian noise of deviation ``spread``. The estimator's timestep is not used.

    Args:
        camera: A generator that ``udctool calibrate`` made, or its config.
        start: The deviation of the noise that sampling starts from, around a linear estimate.
        spread: How far the denoiser errs under heavy noise.
        mismatch: The deviation of the camera model's own error.
        iterations: Of conjugate gradients, at each step.
    """

    scheduler = "DDPMScheduler"
    example = dict(camera=dict(type="Camera", stages=_EXAMPLE_STAGES), iterations=3)

    def __init__(
        self,
        *,
        camera: Any,
        steps: int = 8,
        start: float = 0.1,
        spread: float = 0.04,
        mismatch: float = 0.005,
        iterations: int = 12,
    ) -> None:
        super().__init__(steps)
        if min(start, spread, mismatch, iterations) <= 0:
            raise InputError("Posterior's start, spread, mismatch and iterations must be positive.")
        self.camera = self.arguments["camera"] = Camera.of(camera)
        self.frame_size = self.camera.frame_size
        self.start, self.spread, self.mismatch, self.iterations = start, spread, mismatch, iterations

    def forward(self, denoiser: Denoiser, degraded: Tensor, timestep: Tensor) -> Tensor:
        self.camera.check_size(degraded)
        condition = self._conditioning(degraded.float().contiguous())

        def predict(sample: Tensor, timestep: Tensor) -> Tensor:
            variance = 1 / (denoiser.deviations()[timestep] ** -2 + self.spread**-2)
            return 2 * condition((denoiser(sample, timestep) + 1) / 2, variance) - 1

        first = denoiser.timestep(degraded.new_full((len(degraded),), self.start))
        deviation = denoiser.deviations()[first]
        noisy = condition(degraded, deviation**2) + deviation.view(-1, 1, 1, 1) * torch.randn_like(degraded)
        return self.run(denoiser, denoiser.embed(noisy, first), first, predict)

    def _conditioning(self, frame: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        """From a white Gaussian's mean (N, C, H, W) and variance (N,) to its mean given the frame."""
        optics, sensor = self.camera.optics, self.camera.sensor
        full_precision, light = torch.autocast(frame.device.type, enabled=False), optics.to_light

        with full_precision:
            seen = light(frame) - optics.black_level()
            noise = (light(frame + sensor.variance(frame).sqrt()) - light(frame)).square().mean((2, 3), keepdim=True)
            precision = (frame < CLIPPED * optics.peak) / (noise + self.mismatch**2)
            _, adjoint = torch.func.vjp(optics.linear, frame)[:2]

        @full_precision
        def condition(mean: Tensor, variance: Tensor) -> Tensor:
            scene, weight = light(mean.float().contiguous()), precision * variance.view(-1, 1, 1, 1)
            (pull,) = adjoint(weight * (seen - optics.linear(scene)))
            scene = scene + conjugate_gradients(
                lambda x: x + adjoint(weight * optics.linear(x))[0], pull, self.iterations, (1, 2, 3)
            )
            return scene if optics.space == "linear" else optics.from_light(scene.clamp(min=-0.01))  # steep below zero

        return condition

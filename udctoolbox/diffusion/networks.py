"""The libraries' U-Nets as denoisers. A model file can ask for these two and for nothing else."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from udctoolbox.diffusion.base import Denoiser
from udctoolbox.diffusion.extra import library
from udctoolbox.errors import InputError, unknown
from udctoolbox.layers.padding import pad_to_multiple
from udctoolbox.layers.tiling import tiled_at_size
from udctoolbox.registry import check_arguments

SCHEDULE_KEYS = (
    *("num_train_timesteps", "beta_start", "beta_end", "beta_schedule", "trained_betas"),
    *("rescale_betas_zero_snr", "prediction_type"),
)
"""The arguments of diffusers' ``DDPMScheduler`` that say how a network was trained."""
_PREDICTIONS = ("epsilon", "v_prediction", "sample")


class UNetDenoiser(Denoiser):
    """A U-Net with its noise schedule, which runs in tiles of ``tile`` because its norms and attention are global.

    Args:
        unet: ``dict(type="DiffUNet", large_model=...)`` from deepinv, or ``dict(type="UNet2DModel", ...)`` with the
            arguments of diffusers' class.
        schedule: Any of ``SCHEDULE_KEYS``. The default is linear, from 1e-4 to 0.02 over 1,000 steps.
    """

    def __init__(self, unet: Mapping[str, Any], schedule: Mapping[str, Any], tile: int) -> None:
        scheduler = _scheduler(schedule)
        super().__init__(scheduler.alphas_cumprod)
        self.prediction, self.tile = scheduler.config.prediction_type, tile
        arguments = dict(unet)
        if (kind := arguments.pop("type", None)) not in _BUILDERS:
            raise unknown("diffusion U-Net", kind, _BUILDERS)
        self.unet, self.channels, self.multiple = _BUILDERS[kind](arguments)
        self.from_deepinv = kind == "DiffUNet"

    def forward(self, sample: Tensor, timestep: Tensor) -> Tensor:
        return tiled_at_size(lambda tiles, owners: self._predict(tiles, timestep[owners]), sample, self.tile)

    def _predict(self, sample: Tensor, timestep: Tensor) -> Tensor:
        padded = pad_to_multiple(sample, self.multiple, 2 * self.multiple)
        if self.from_deepinv:
            output = self.unet.forward_diffusion(padded, timestep)  # type: ignore[operator]
        else:
            output = self.unet(padded, timestep).sample
        _, channels, height, width = sample.shape
        output = output[:, :channels, :height, :width].float()  # further channels are variances
        alpha = self.alphas_cumprod[timestep].view(-1, 1, 1, 1)
        if self.prediction == "epsilon":
            return (sample - (1 - alpha).sqrt() * output) / alpha.sqrt()
        return output if self.prediction == "sample" else alpha.sqrt() * sample - (1 - alpha).sqrt() * output


def _scheduler(schedule: Mapping[str, Any]) -> Any:
    for key in schedule.keys() - SCHEDULE_KEYS:
        raise unknown("noise schedule key", key, SCHEDULE_KEYS)
    if (prediction := schedule.get("prediction_type", "epsilon")) not in _PREDICTIONS:
        raise unknown("prediction_type", prediction, _PREDICTIONS)
    try:
        return library("diffusers").DDPMScheduler(**schedule)
    except (NotImplementedError, TypeError) as error:
        raise InputError(f"diffusers refused the noise schedule: {error}") from error


def _diffusers_unet(arguments: dict[str, Any]) -> tuple[nn.Module, int, int]:
    kind = library("diffusers").UNet2DModel
    check_arguments(kind, arguments, "UNet2DModel")
    try:
        unet = kind(**arguments)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"UNet2DModel refused its arguments: {error}") from error
    config = unet.config
    if unet.class_embedding is not None or config.out_channels not in (config.in_channels, 2 * config.in_channels):
        raise InputError("This U-Net needs a class or another image as a condition. Choose an unconditional one.")
    return unet, config.in_channels, 2 ** (len(config.block_out_channels) - 1)


def _deepinv_unet(arguments: dict[str, Any]) -> tuple[nn.Module, int, int]:
    for key in arguments.keys() - {"large_model"}:  # `pretrained` would let a model file name a pickle to load
        raise unknown("DiffUNet key", key, ["large_model"])
    return library("deepinv").models.DiffUNet(pretrained=None, **arguments), 3, 32


_BUILDERS = {"UNet2DModel": _diffusers_unet, "DiffUNet": _deepinv_unet}

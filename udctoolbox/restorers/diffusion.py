"""The diffusion restorer (Masud and Ali 2023, Section 3.2)."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from udctoolbox.camera.model import camera_in
from udctoolbox.core.component import ModelInfo
from udctoolbox.diffusion.base import Sampler
from udctoolbox.diffusion.estimator import NoiseEstimator
from udctoolbox.diffusion.networks import UNetDenoiser
from udctoolbox.errors import InputError
from udctoolbox.layers.tiling import tiled_at_size
from udctoolbox.registry import RESTORERS, SAMPLERS
from udctoolbox.restorers.base import Restorer

_EXAMPLE_UNET = dict(
    type="UNet2DModel",
    block_out_channels=(8, 8),
    down_block_types=("DownBlock2D", "DownBlock2D"),
    up_block_types=("UpBlock2D", "UpBlock2D"),
    layers_per_block=1,
    norm_num_groups=2,
)


@RESTORERS.register_module()
class Diffusion(Restorer):
    """A diffusion U-Net, a DnCNN that chooses each image's timestep, and a sampler.

    Args:
        unet: See ``UNetDenoiser``. By default the paper's smaller one. Its weights start at random.
        schedule: The noise schedule; see there too.
        sampler: By default the paper's single step.
        tile: Larger frames are restored as overlapping images of this side. Training sets it to its crop size.
    """

    multiple = 2  # tiles then start at even coordinates
    example = dict(unet=_EXAMPLE_UNET, tile=32)

    def __init__(
        self,
        *,
        unet: Mapping[str, Any] | None = None,
        schedule: Mapping[str, Any] | None = None,
        sampler: Any = None,
        tile: int = 256,
    ) -> None:
        super().__init__()
        self.denoiser = UNetDenoiser(unet or dict(type="DiffUNet"), schedule or {}, tile)
        self.channels = self.denoiser.channels
        self.estimator = NoiseEstimator(self.channels)
        self.use_tile(tile).use_sampler(sampler or dict(type="SingleStep"))

    def use_sampler(self, sampler: Any) -> Self:
        """Restore with another sampler, or its config, from now on and once saved."""
        self.sampler: Sampler = SAMPLERS.build(sampler).to(self.device)
        self.arguments["sampler"], self.frame_size = self.sampler, self.sampler.frame_size
        if camera := camera_in(self.sampler):  # the model has now seen the pairs that the camera was fitted to
            seen = list(dict.fromkeys([*self.info.training_data, *camera.info.training_data]))
            terms = dict.fromkeys(f"{self.info.licence}; {camera.info.licence}".split("; "))
            licence = "; ".join(term for term in terms if term != ModelInfo.licence) or ModelInfo.licence
            self.info = replace(self.info, training_data=seen, licence=licence)
        return self

    def use_tile(self, side: int) -> Self:
        """Restore in tiles of another side, from now on and once saved."""
        if side < 8 or side % 2:
            raise InputError(f"Diffusion's tile, and so its crop_size, must be even and at least 8, not {side}.")
        self.arguments["tile"] = self.denoiser.tile = side
        return self

    @torch.no_grad()
    def timestep(self, images: Tensor) -> Tensor:
        """For each image, the timestep whose noise is nearest to the estimated deviation."""
        return self.denoiser.timestep(self.estimator(images))

    def prepare(self, frame: Tensor) -> Tensor:
        """A sampler that needs whole frames does all its work here."""
        return self._sample(frame) if self.frame_size else frame

    def forward(self, prepared: Tensor) -> Tensor:
        side = self.denoiser.tile
        return prepared if self.frame_size else tiled_at_size(lambda tiles, _: self._sample(tiles), prepared, side)

    def for_inference(self, dtype: torch.dtype, *, compiled: bool = False) -> Callable[[Tensor], Tensor]:
        """``forward`` already works in tiles, so its memory is bounded."""
        return torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32)(self.forward)

    def _sample(self, images: Tensor) -> Tensor:
        return self.sampler(self.denoiser, images, self.timestep(images))

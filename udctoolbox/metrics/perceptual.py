"""LPIPS (Zhang et al., CVPR 2018), and the pretrained networks under it."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import distribution
from itertools import pairwise

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from udctoolbox.errors import InputError
from udctoolbox.metrics.base import Metric
from udctoolbox.registry import METRICS

VGG_WEIGHTS = ("timm/vgg16.tv_in1k", "model.safetensors")
VGG_TAPS = {"relu1_2": 3, "relu2_2": 8, "relu3_3": 15, "relu4_3": 22, "relu5_3": 29}
"""Indices into ``vgg16_features()``."""
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_BAND_PIXELS = {"cpu": 1 << 16, "cuda": 1 << 22}
_LAG = 96  # rows that VGG-16 needs before its last tap has a row of its own


def vgg16_features(*, pretrained: bool = True) -> nn.Sequential:
    """timm's VGG-16 ``features`` with ImageNet weights, frozen and in eval mode. It takes ``imagenet_normalise(rgb)``.

    The first call downloads 553 MB. Without ``pretrained`` the weights are random but always the same, for tests.
    The global random state is left alone.
    """
    import timm

    with torch.device("meta"):  # nine tenths of the network's weights are its classifier's
        features: nn.Sequential = timm.create_model("vgg16").features  # type: ignore[assignment]
    return _filled(features, _vgg_weights() if pretrained else None)


def _filled(features: nn.Sequential, checkpoint: Mapping[str, Tensor] | None) -> nn.Sequential:
    """Layers that were built on the meta device, with a checkpoint's ``features.*`` or else with seeded weights."""
    rng, weights = torch.Generator().manual_seed(0), {}
    for name, blank in features.state_dict().items():
        weights[name] = checkpoint[f"features.{name}"] if checkpoint else torch.zeros(blank.shape)
        if not checkpoint and blank.ndim > 1:
            nn.init.kaiming_normal_(weights[name], generator=rng)
    features.load_state_dict(weights, assign=True)
    return features.requires_grad_(False).eval()


def _vgg_weights() -> dict[str, Tensor]:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(*VGG_WEIGHTS)
    try:
        path = cached if isinstance(cached, str) else hf_hub_download(*VGG_WEIGHTS)
    except Exception as error:  # the hub's client raises its own types and those of its HTTP library
        raise OSError(
            f"Cannot download VGG-16 ({type(error).__name__}). With a connection, run `hf download {VGG_WEIGHTS[0]}`. "
            "A leaderboard can do without it: add --no-lpips."
        ) from error
    try:
        return load_file(path)
    except SafetensorError as error:
        raise OSError(f"{path} is damaged. Run `hf download {VGG_WEIGHTS[0]} --force-download`.") from error


def imagenet_normalise(image: Tensor) -> Tensor:
    """RGB images (N, 3, H, W) from 0 to 1, as ImageNet networks take them."""
    mean, deviation = (image.new_tensor(values)[:, None, None] for values in (_MEAN, _DEVIATION))
    return (image - mean) / deviation


@METRICS.register_module()
class LPIPS(Metric):
    """Learned perceptual distance on VGG-16, scored as ``lpips_vgg``; lower is better.

    The values are those of the ``lpips`` package, whose calibration it loads. It is differentiable, and frames pass
    through in bands of rows, so that without gradients its memory does not grow with their height.
    """

    higher_is_better = False
    key = "lpips_vgg"
    example = dict(pretrained=False)
    backbone, taps, smallest_px = "vgg", tuple(VGG_TAPS.values()), 16

    def __init__(self, *, pretrained: bool = True) -> None:
        super().__init__()
        self.features = self._features(pretrained)[:-1].to(memory_format=torch.channels_last)
        path = str(distribution("lpips").locate_file(f"lpips/weights/v0.1/{self.backbone}.pth"))
        weights = torch.load(path, map_location="cpu", weights_only=True)
        for number, tap in enumerate(self.taps):
            self.register_buffer(f"channel_weights{tap}", weights[f"lin{number}.model.1.weight"].flatten())

    def forward(self, image: Tensor, reference: Tensor) -> Tensor:
        """``reference`` may be one image for the whole batch."""
        _, channels, height, width = image.shape
        if channels != 3 or min(height, width) < self.smallest_px:
            given = f"{width}x{height} with {channels} channels"
            raise InputError(f"LPIPS needs RGB images of at least {self.smallest_px} px a side, not {given}.")
        sums, counts = dict.fromkeys(self.taps, image.new_zeros((), dtype=torch.float32)), dict.fromkeys(self.taps, 0)
        for (tap, ours), (_, theirs) in zip(self._taps(image), self._taps(reference), strict=True):
            distance = (_unit(ours) - _unit(theirs)).square().sum((1, 2))
            sums[tap] = sums[tap] + (distance * self.get_buffer(f"channel_weights{tap}")).sum(1)
            counts[tap] += ours[0, 0].numel()
        return torch.stack([sums[tap] / counts[tap] for tap in self.taps]).sum(0)

    def against(self, images: Sequence[Tensor], reference: Tensor) -> Tensor:
        return self(torch.stack(list(images)), reference[None])

    def within(self, images: Sequence[Tensor], reference: Tensor, mask: Tensor) -> Tensor:
        """Features see far, so the distance that the mask's pixels cause anywhere is divided by their share."""
        return super().within(images, reference, mask) / mask.float().mean()

    def _features(self, pretrained: bool) -> nn.Sequential:
        return vgg16_features(pretrained=pretrained)

    def _taps(self, image: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Each tap's features, band by band. A layer keeps the rows that its next band needs, so none is redone."""
        height, width = image.shape[-2:]
        rows = max(32, _BAND_PIXELS.get(image.device.type, _BAND_PIXELS["cpu"]) // width)
        kept: dict[int, Tensor] = {}
        for top, bottom in pairwise([0, *range(_LAG + rows, height, rows), height]):
            first, last = top == 0, bottom == height
            band = imagenet_normalise(image[:, :, top:bottom]).contiguous(memory_format=torch.channels_last)
            for index, layer in enumerate(self.features):
                if (first and last) or isinstance(layer, nn.ReLU):
                    band = layer(band)
                elif isinstance(layer, nn.Conv2d):
                    zeros = torch.zeros_like(band[:, :, :1] if first else kept[index][:, :, :1])
                    band = torch.cat([zeros if first else kept[index], band, *[zeros] * last], 2)
                    kept[index] = band[:, :, -2:].clone()
                    band = F.conv2d(band, layer.weight, layer.bias, padding=(0, 1))
                else:
                    band = band if first or not kept[index].numel() else torch.cat([kept[index], band], 2)
                    kept[index] = band[:, :, band.shape[2] // 2 * 2 :].clone()
                    band = layer(band)
                if index in self.taps:
                    yield index, band


def _unit(features: Tensor) -> Tensor:
    """(N, H, W, C) vectors of length 1. Unlike a square root's, the norm's gradient at zero is finite."""
    features = features.permute(0, 2, 3, 1).float()
    return features / (torch.linalg.vector_norm(features, dim=3, keepdim=True) + 1e-10)


@METRICS.register_module()
class LPIPSAlex(LPIPS):
    """Learned perceptual distance on AlexNet, as in published UDC tables, scored as ``lpips_alex``; lower is better."""

    key = "lpips_alex"
    backbone, taps, smallest_px = "alex", (1, 4, 7, 9, 11), 31

    def _features(self, pretrained: bool) -> nn.Sequential:
        from torchvision.models import AlexNet, AlexNet_Weights

        with torch.device("meta"):
            features = AlexNet().features
        try:
            return _filled(features, AlexNet_Weights.DEFAULT.get_state_dict(check_hash=True) if pretrained else None)
        except (OSError, RuntimeError) as error:  # the second is for a wrong checksum or a damaged file
            raise OSError(f"Cannot download torchvision's AlexNet: {error}. The metric LPIPS uses VGG.") from error

    def _taps(self, image: Tensor) -> Iterator[tuple[int, Tensor]]:
        maps = imagenet_normalise(image)
        for index, layer in enumerate(self.features):
            maps = layer(maps)
            if index in self.taps:
                yield index, maps

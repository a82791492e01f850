"""LPIPS (Zhang et al., CVPR 2018), and the pretrained VGG-16 under it."""

import warnings
from collections.abc import Iterator, Sequence
from importlib.metadata import distribution
from itertools import pairwise

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor, nn

from udctoolbox.errors import InputError
from udctoolbox.metrics.base import Metric
from udctoolbox.registry import METRICS

VGG_WEIGHTS = ("timm/vgg16.tv_in1k", "model.safetensors")
VGG_TAPS = {"relu1_2": 3, "relu2_2": 8, "relu3_3": 15, "relu4_3": 22, "relu5_3": 29}
"""Indices into ``vgg16_features()``."""
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_BAND_PIXELS = {"cpu": 1 << 16, "cuda": 1 << 22}
_LAG = 96  # rows that go in before the last layer gives one out


def vgg16_features(*, pretrained: bool = True) -> nn.Sequential:
    """timm's VGG-16 ``features`` with ImageNet weights, frozen and in eval mode. It takes ``imagenet_normalise(rgb)``.

    The first call downloads 553 MB. Without ``pretrained`` the weights are random but always the same, for tests.
    The global random state is left alone.
    """
    import timm

    with torch.device("meta"):  # nine tenths of the network's weights are its classifier's
        features: nn.Sequential = timm.create_model("vgg16").features  # type: ignore[assignment]
    shapes = {name: weight.shape for name, weight in features.state_dict().items()}
    if pretrained:
        with safe_open(_vgg_file(), "pt") as file:
            weights = {name: file.get_tensor(f"features.{name}") for name in shapes}
    else:
        rng = torch.Generator().manual_seed(0)
        weights = {name: torch.zeros(shape) for name, shape in shapes.items()}
        for weight in weights.values():
            if weight.ndim > 1:
                nn.init.kaiming_normal_(weight, generator=rng)
    features.load_state_dict(weights, assign=True)
    return features.requires_grad_(False).eval()


def _vgg_file() -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(*VGG_WEIGHTS)
    try:
        return cached if isinstance(cached, str) else hf_hub_download(*VGG_WEIGHTS)
    except Exception as error:  # the hub's client raises its own types and those of its HTTP library
        raise InputError(
            f"Cannot download VGG-16 ({type(error).__name__}). With a connection, run: hf download {VGG_WEIGHTS[0]}"
        ) from error


def imagenet_normalise(image: Tensor) -> Tensor:
    """RGB images (N, 3, H, W) from 0 to 1, as ImageNet networks take them."""
    mean, deviation = (image.new_tensor(values)[:, None, None] for values in (_MEAN, _DEVIATION))
    return (image - mean) / deviation


def _check(image: Tensor, smallest: int) -> None:
    channels, height, width = image.shape[-3:]
    if channels != 3 or min(height, width) < smallest:
        raise InputError(
            f"LPIPS needs RGB images of at least {smallest} px a side, not {width}x{height} with {channels} channels."
        )


@METRICS.register_module()
class LPIPS(Metric):
    """Learned perceptual distance on VGG-16, scored as ``lpips_vgg``; lower is better.

    The values are those of the ``lpips`` package, whose calibration it loads. It is differentiable, and frames pass
    through in bands of rows, so that without gradients its memory does not grow with their height.
    """

    higher_is_better = False
    key = "lpips_vgg"
    example = dict(pretrained=False)

    def __init__(self, *, pretrained: bool = True) -> None:
        super().__init__()
        self.features = vgg16_features(pretrained=pretrained)[:-1].to(memory_format=torch.channels_last)
        path = str(distribution("lpips").locate_file("lpips/weights/v0.1/vgg.pth"))
        weights = torch.load(path, map_location="cpu", weights_only=True)
        for number, tap in enumerate(VGG_TAPS.values()):
            self.register_buffer(f"channel_weights{tap}", weights[f"lin{number}.model.1.weight"].flatten())

    def forward(self, image: Tensor, reference: Tensor) -> Tensor:
        """``reference`` may be one image for the whole batch."""
        _check(image, 16)
        sums = {tap: image.new_zeros(len(image), dtype=torch.float32) for tap in VGG_TAPS.values()}
        for (tap, ours), (_, theirs) in zip(self._taps(image), self._taps(reference), strict=True):
            distance = (_unit(ours) - _unit(theirs)).square().sum((1, 2))
            sums[tap] = sums[tap] + (distance * self.get_buffer(f"channel_weights{tap}")).sum(1)
        height, width = image.shape[-2:]
        means = [total / ((height >> level) * (width >> level)) for level, total in enumerate(sums.values())]
        return torch.stack(means).sum(0)

    def against(self, images: Sequence[Tensor], reference: Tensor) -> Tensor:
        return self(torch.stack(list(images)), reference[None])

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
                if index in VGG_TAPS.values():
                    yield index, band


def _unit(features: Tensor) -> Tensor:
    """(N, H, W, C) vectors of length 1. Unlike a square root's, the norm's gradient at zero is finite."""
    features = features.permute(0, 2, 3, 1).float()
    return features / (torch.linalg.vector_norm(features, dim=3, keepdim=True) + 1e-10)


@METRICS.register_module()
class LPIPSAlex(Metric):
    """Learned perceptual distance on AlexNet, as in published UDC tables, scored as ``lpips_alex``; lower is better."""

    higher_is_better = False
    key = "lpips_alex"
    example = dict(pretrained=False)

    def __init__(self, *, pretrained: bool = True) -> None:
        super().__init__()
        import lpips

        try:
            with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore", category=UserWarning):
                self.network = lpips.LPIPS(net="alex", pnet_rand=not pretrained, verbose=False).requires_grad_(False)
        except OSError as error:
            raise InputError(f"Cannot download torchvision's AlexNet: {error}. The metric LPIPS uses VGG.") from error

    def forward(self, image: Tensor, reference: Tensor) -> Tensor:
        _check(image, 31)
        return self.network.eval()(image, reference, normalize=True).flatten()

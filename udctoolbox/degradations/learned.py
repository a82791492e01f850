"""MPGNet's modules (Zhou, Song and Du, ACCV 2022), and the single U-Net that its Table 1 compares them with."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udctoolbox.degradations.base import Degradation
from udctoolbox.errors import InputError
from udctoolbox.layers.basic import Residual, start_near_zero
from udctoolbox.layers.padding import pad_to_multiple
from udctoolbox.layers.unet import PlainUNet
from udctoolbox.registry import DEGRADATIONS


def _initialise(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.normal_(layer.weight, std=0.02)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1, *, bias: bool = True) -> nn.Conv2d:
    # With zero padding, every feature of a small crop would see the border, and its gain would not suit a frame.
    return nn.Conv2d(
        inputs, outputs, kernel, stride, kernel // 2, bias=bias, padding_mode="replicate" if kernel > 1 else "zeros"
    )


@DEGRADATIONS.register_module()
class LearnedBrightness(Degradation):
    """MPGNet's brightness attenuation: a gain for each channel, predicted from the whole image (Eq. 2)."""

    def __init__(self, *, channels: int = 3, initial_gain: float = 0.5) -> None:
        super().__init__()
        if not 0 < initial_gain < 1:
            raise InputError(f"The initial_gain of LearnedBrightness must lie between 0 and 1, not {initial_gain}.")
        widths, strides = pairwise((channels, 32, 32, 64, 64, 32)), (4, 2, 2, 2, 2)
        self.features = nn.Sequential(
            *(nn.Sequential(_conv(a, b, 3, stride), nn.ReLU()) for (a, b), stride in zip(widths, strides, strict=True))
        )
        last = nn.Linear(128, channels)
        self.mlp = nn.Sequential(nn.Linear(32, 128), nn.ReLU(), last)
        _initialise(self)
        nn.init.constant_(last.bias, torch.tensor(initial_gain).logit().item())

    def forward(self, image: Tensor) -> Tensor:
        # In bfloat16 the gain would be off by a level in 256, and oneDNN's strided gradients on a 1x1 map are garbage.
        with torch.autocast(image.device.type, enabled=False):
            return image * self.mlp(self.features(image).mean((2, 3))).sigmoid()[..., None, None]


@DEGRADATIONS.register_module()
class LearnedBlur(Degradation):
    """MPGNet's blur: a residual network at quarter resolution with sub-pixel upsampling (Eq. 3)."""

    example = dict(width=4, blocks=1)

    def __init__(self, *, channels: int = 3, width: int = 64, blocks: int = 9) -> None:
        super().__init__()

        def unit(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
            return [_conv(inputs, outputs, kernel, stride, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]

        def up(inputs: int) -> list[nn.Module]:
            convolution = _conv(inputs, 2 * inputs, 3, bias=False)
            return [convolution, nn.PixelShuffle(2), nn.BatchNorm2d(inputs // 2), nn.ReLU(inplace=True)]

        self.body = nn.Sequential(
            *unit(channels, width, 7),
            *unit(width, 2 * width, stride=2),
            *unit(2 * width, 4 * width, stride=2),
            *(Residual(*unit(4 * width, 2 * width), *unit(2 * width, 4 * width)[:2]) for _ in range(blocks)),
            *up(4 * width),
            *up(2 * width),
        )
        self.head = _conv(width, channels, 7)
        _initialise(self)
        start_near_zero(self.head)

    def forward(self, image: Tensor) -> Tensor:
        height, width = image.shape[-2:]
        return image + self.head(self.body(pad_to_multiple(image, 4))).tanh()[..., :height, :width]


@DEGRADATIONS.register_module()
class LearnedNoise(Degradation):
    """MPGNet's noise: signal-independent, signal-dependent and quantisation noise (Eq. 4 to 8)."""

    def __init__(
        self,
        *,
        channels: int = 3,
        width: int = 32,
        independent: bool = True,
        dependent: bool = True,
        quantisation: bool = True,
    ) -> None:
        super().__init__()
        self.width = width

        def shaper() -> nn.Module:  # one 3x3 convolution correlates the noise as far as demosaicing does
            first, middle, last = (_conv(width, width, kernel) for kernel in (1, 3, 1))
            return Residual(first, nn.ReLU(), middle, nn.ReLU(), last)

        def encoder(outputs: int) -> nn.Module:
            return nn.Sequential(_conv(channels, width, 3), nn.ReLU(), _conv(width, outputs, 3))

        self.independent = shaper() if independent else None
        self.dependent = nn.ModuleList([encoder(2 * width), shaper()]) if dependent else None
        self.to_colour = _conv(width, channels, 1) if independent or dependent else None
        self.quantisation = (
            nn.ModuleList([encoder(width), shaper(), _conv(width, channels, 1)]) if quantisation else None
        )
        _initialise(self)
        for last in (self.to_colour, self.quantisation and self.quantisation[-1]):
            if last is not None:
                start_near_zero(last, 0.03)  # about one 8-bit level of noise

    def forward(self, image: Tensor) -> Tensor:
        count, _, height, width = image.shape

        def sample(draw: Callable[..., Tensor]) -> Tensor:
            return draw(count, height, width, self.width, device=image.device).permute(0, 3, 1, 2)

        noises = []
        if self.independent is not None:
            noises.append(self.independent(sample(torch.randn)))  # Eq. 4
        if self.dependent is not None:
            encode, shape = self.dependent
            mean, spread = encode(image).chunk(2, 1)
            noises.append(shape(sample(torch.randn) * F.softplus(spread) + mean))  # Eq. 5
        if self.to_colour is not None:
            image = image + self.to_colour(sum(noises[1:], noises[0]))  # Eq. 6
        if self.quantisation is not None:
            encode, shape, to_colour = self.quantisation
            image = image + to_colour(shape((2 * sample(torch.rand) - 1) * F.softplus(encode(image))))  # Eq. 7, 8
        return image


@DEGRADATIONS.register_module()
class EndToEndUNet(Degradation):
    """The whole degradation as one U-Net of about MPGNet's size, which sees the image and Gaussian noise."""

    example = dict(widths=(4, 8))

    def __init__(self, *, channels: int = 3, widths: Sequence[int] = (64, 128, 256, 512)) -> None:
        super().__init__()
        self.unet = PlainUNet(2 * channels, channels, widths)
        start_near_zero(self.unet.head)

    def forward(self, image: Tensor) -> Tensor:
        height, width = image.shape[-2:]
        seeded = pad_to_multiple(torch.cat([image, torch.randn_like(image)], 1), self.unet.multiple)
        return image + self.unet(seeded)[..., :height, :width]

"""DWFormer: Zhou, Song and Du, "Modular Degradation Simulation and Restoration for Under-Display Camera", ACCV 2022."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Literal

import torch
from torch import Tensor, nn

from udctoolbox.layers.basic import ChannelNorm, WindowAttention, start_near_zero
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer
from udctoolbox.restorers.dwformer.cpu.choice import LONG_JOB, kernels_build, use_kernels
from udctoolbox.restorers.dwformer.depthwise import MirroredDepthwise

Attention = Literal["aca", "se"] | None
Mixer = Literal["depthwise", "swin"]
Norm = Literal["batch", "layer"]
PerStage = tuple[int, int, int, int, int]


class SE(nn.Module):
    """Squeeze and excitation: channels are scaled by a function of their means."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.excite = nn.Sequential(
            nn.Linear(width, width, bias=False), nn.ReLU(), nn.Linear(width, width, bias=False), nn.Sigmoid()
        )

    def describe(self, features: Tensor) -> Tensor:
        return features.mean((2, 3), dtype=torch.float32)

    def forward(self, features: Tensor) -> Tensor:
        return features * self.excite(self.describe(features).to(features.dtype))[..., None, None]


class ACA(SE):
    """Augmented channel attention: the mean is weighted by a softmax over all positions."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.score = nn.Conv2d(width, 1, 1)

    def describe(self, features: Tensor) -> Tensor:
        weights = self.score(features).flatten(2).softmax(2, dtype=torch.float32)
        # The weights are about 1 / pixels, which bfloat16 can hold and float16 cannot.
        dtype = torch.float32 if features.dtype == torch.float16 else features.dtype
        with torch.autocast(features.device.type, enabled=False):
            return torch.bmm(weights.to(dtype), features.flatten(2).transpose(1, 2).to(dtype))[:, 0]


class DWB(nn.Module):
    """The DWFormer block (Eq. 9)."""

    compiled = False

    def __init__(self, width: int, ratio: int, attention: Attention, mixer: Mixer, norm: Norm, shifted: bool) -> None:
        super().__init__()
        normalise = nn.BatchNorm2d if norm == "batch" else ChannelNorm
        self.norm1, self.norm2 = normalise(width), normalise(width)
        self.mix: nn.Module
        if mixer == "swin":
            self.mix = WindowAttention(width, heads=max(1, width // 24), shifted=shifted)
        else:
            self.mix = nn.Sequential(
                nn.Conv2d(width, width, 1),
                MirroredDepthwise(width, 5),
                nn.ReLU(inplace=True),
            )
        self.attention = {"aca": ACA, "se": SE, None: nn.Identity}[attention](width)
        self.project = nn.Conv2d(width, width, 1)
        self.mlp = nn.Sequential(
            nn.Conv2d(width, ratio * width, 1), nn.ReLU(inplace=True), nn.Conv2d(ratio * width, width, 1)
        )

    def forward(self, z: Tensor) -> Tensor:
        if self.compiled and self.training:
            from udctoolbox.restorers.dwformer.cuda.compiled import compiled_block

            return compiled_block(self, z)
        z = z + self.project(self.attention(self.mix(self.norm1(z))))
        return z + self.mlp(self.norm2(z))


@RESTORERS.register_module()
class DWFormer(Restorer):
    """A five-stage U-Net of depth-wise convolution blocks with global channel attention (Zhou et al. 2022).

    ``attention``, ``mixer`` and ``norm`` give the variants of the paper's Table 4. ``head_gain`` scales the last
    layer's initial weights: near zero, training starts from the input image. The authors' code has 1.
    """

    multiple = 4
    min_size = 12  # the 5x5 convolutions mirror two pixels at quarter resolution
    compiled = in_lanes = False

    example = dict(width=8, depths=(1, 1, 2, 1, 1))

    def __init__(
        self,
        *,
        channels: int = 3,
        width: int = 24,
        depths: PerStage = (8, 8, 8, 6, 6),
        mlp_ratios: PerStage = (2, 4, 4, 2, 2),
        attention: Attention = "aca",
        mixer: Mixer = "depthwise",
        norm: Norm = "batch",
        head_gain: float = 0.01,
    ) -> None:
        super().__init__()
        self.channels = channels
        self.has_kernels = (attention, mixer, norm) == ("aca", "depthwise", "batch") and min(depths) > 0
        widths = (width, 2 * width, 4 * width, 2 * width, width)
        self.stem = nn.Conv2d(channels, width, 3, padding=1)
        self.stages = nn.ModuleList(
            nn.Sequential(*(DWB(c, ratio, attention, mixer, norm, shifted=index % 2 == 1) for index in range(depth)))
            for c, ratio, depth in zip(widths, mlp_ratios, depths, strict=True)
        )
        self.down = nn.ModuleList(nn.Conv2d(c, 2 * c, 2, stride=2) for c in widths[:2])
        self.up = nn.ModuleList(nn.Sequential(nn.Conv2d(2 * c, 4 * c, 1), nn.PixelShuffle(2)) for c in widths[3:])
        self.fuse = nn.ModuleList(
            nn.Sequential(nn.Conv2d(2 * c, c, 3, padding=1, padding_mode="reflect"), nn.ReLU(inplace=True))
            for c in widths[3:]
        )
        self.head = nn.Conv2d(width, channels, 3, padding=1, padding_mode="reflect")

        for layer in self.stages.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.xavier_normal_(layer.weight, gain=(8 * sum(depths)) ** -0.25)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
        start_near_zero(self.head, head_gain)

    @property
    def safe_precisions(self) -> tuple[str, ...]:  # type: ignore[override]
        """The plain model in bf16 moves some scores by 0.03 dB, and on CPUs with AMX the kernels gain nothing by it."""
        gains = self.has_kernels and self.device.type == "cpu" and not torch.cpu._is_amx_tile_supported()
        return ("fp16", "bf16") if gains and kernels_build(training=False, bf16=True) else ("fp16",)

    def forward(self, prepared: Tensor) -> Tensor:
        z, skips = self.stem(prepared), []
        for level in range(2):
            skips.append(self._stage(level, z))
            z = self.down[level](skips[-1])
        z = self._stage(2, z)
        for level in range(2):
            z = self._stage(3 + level, self._call(DWFormer.join, level, z, skips.pop()))
        return self._call(DWFormer.finish, z, prepared)

    def _stage(self, index: int, z: Tensor) -> Tensor:
        in_lanes = self.in_lanes and self.training and z.is_cpu
        if in_lanes and kernels_build(training=True, bf16=torch.is_autocast_enabled("cpu")):
            from udctoolbox.restorers.dwformer.cpu.stages import run_stage

            return run_stage(self.stages[index], z)
        return self.stages[index](z)

    def _call(self, method: Callable[..., Tensor], *arguments: object) -> Tensor:
        if self.compiled and self.training:  # mirrored borders are slow without it
            from udctoolbox.restorers.dwformer.cuda.compiled import call_compiled

            return call_compiled(method, self, *arguments)
        return method(self, *arguments)

    def finish(self, z: Tensor, prepared: Tensor) -> Tensor:
        return prepared + self.head(z)

    def join(self, level: int, coarse: Tensor, skip: Tensor) -> Tensor:
        return self.fuse[level](torch.cat([self.up[level](coarse), skip], 1))

    def for_inference(self, dtype: torch.dtype, *, compiled: bool = False) -> Callable[[Tensor], Tensor]:
        plain = super().for_inference(dtype)
        if self.has_kernels and self.device.type == "cpu":
            return self._on_cpu(plain, dtype == torch.bfloat16, compiled)
        if not (self._runs_triton() and dtype == torch.float16):
            return plain
        from udctoolbox.restorers.dwformer.cuda.fused import FusedDWFormer

        fused = cache(lambda: FusedDWFormer(self))
        # The kernels also need far less memory, and so spare a large frame its tiles.
        return lambda frame: (fused() if compiled or frame[0, 0].numel() > self._most_pixels(frame) else plain)(frame)

    def _on_cpu(self, plain: Callable[[Tensor], Tensor], bf16: bool, compiled: bool) -> Callable[[Tensor], Tensor]:
        @cache
        def banded() -> Callable[[Tensor], Tensor]:
            from udctoolbox.restorers.dwformer.cpu.bands import BandedDWFormer

            return BandedDWFormer(self, bf16)

        def run(frame: Tensor) -> Tensor:
            return (banded() if use_kernels(frame[0, 0].numel(), long_job=compiled, bf16=bf16) else plain)(frame)

        return run

    def worth_compiling(self, pixels: int) -> bool:
        on_cpu = self.has_kernels and self.device.type == "cpu"
        return pixels >= LONG_JOB if on_cpu else super().worth_compiling(pixels)

    def speed_up_training(self, *, compiled: bool) -> None:
        self.in_lanes = compiled and self.has_kernels and self.device.type == "cpu"
        for module in self.modules():
            if isinstance(module, MirroredDepthwise):
                module.quick_gradient = self.device.type == "cpu"
            if isinstance(module, DWB | DWFormer):
                module.compiled = compiled and self._runs_triton()

    def _runs_triton(self) -> bool:
        if not (self.has_kernels and self.device.type == "cuda" and find_spec("triton")):
            return False
        shared_memory = getattr(torch.cuda.get_device_properties(self.device), "shared_memory_per_block_optin", 0)
        return shared_memory >= 180 << 10 and self.stem.out_channels <= 32  # as on an H100

"""A U-Net that a config assembles from mmcv's bricks."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from udctool_mmcv.library import reporting, require, type_of
from udctoolbox.errors import InputError
from udctoolbox.layers.basic import Residual, start_near_zero
from udctoolbox.registry import RESTORERS
from udctoolbox.restorers.base import Restorer

Config = Mapping[str, Any]

# The bricks that take (N, C, H, W), by the key that holds their config. A plugin may have such keys too.
_BRICKS = {
    "conv_cfg": ("Conv", "Conv2d", "ConvWS", "ConvAWS"),
    "norm_cfg": ("BN", "BN2d", "GN", "IN", "IN2d"),
    "act_cfg": (
        *("ReLU", "LeakyReLU", "PReLU", "RReLU", "ReLU6", "ELU", "GELU", "SiLU", "Swish", "HSwish"),
        *("Sigmoid", "HSigmoid", "Tanh"),
    ),
    "plugin": ("ContextBlock", "NonLocal2d", "GeneralizedAttention"),
}


@RESTORERS.register_module()
class MMCVUNet(Restorer):
    """A residual U-Net of mmcv's ConvModules, with its attention plugins such as ContextBlock.

    Args:
        widths: The channels of each level. Each level has half the resolution of the one before.
        blocks: Residual blocks of two ConvModules, on each level of the encoder and of the decoder.
        conv_cfg, norm_cfg, act_cfg: As ConvModule takes them. ``None`` leaves a norm or an activation out.
        plugins: Each is ``dict(type=NAME, levels=(...), **arguments)`` and follows the blocks of these levels, counted
            from 0 at full resolution. Without ``levels`` it follows those of the coarsest.
    """

    example = dict(widths=(8, 16), norm_cfg=dict(type="BN"), plugins=[dict(type="ContextBlock", ratio=0.25)])

    def __init__(
        self,
        *,
        channels: int = 3,
        widths: Sequence[int] = (32, 64, 128),
        blocks: int = 1,
        conv_cfg: Config | None = None,
        norm_cfg: Config | None = None,
        act_cfg: Config | None = dict(type="ReLU"),  # noqa: B006  (only read)
        plugins: Sequence[Config] = (),
    ) -> None:
        super().__init__()
        cnn = require("mmcv.cnn")
        if min((channels, blocks, *widths)) < 1 or not widths:
            raise InputError("The channels, widths and blocks of MMCVUNet must be at least 1.")
        bricks = _checked(dict(conv_cfg=conv_cfg, norm_cfg=norm_cfg, act_cfg=act_cfg))
        placed = [_place(plugin, len(widths)) for plugin in plugins]
        self.channels, self.multiple = channels, 2 ** (len(widths) - 1)
        self.min_size = 4 * self.multiple  # norms and plugins that subsample need more than one position

        def block(width: int) -> nn.Module:
            first = cnn.ConvModule(width, width, 3, padding=1, inplace=False, **bricks)
            second = cnn.ConvModule(width, width, 3, padding=1, **bricks | dict(act_cfg=None))
            start_near_zero(second.norm or second.conv, 0.1)
            return Residual(first, second)

        def level(index: int) -> nn.Module:
            width = widths[index]
            attention = [cnn.build_plugin_layer(cfg, in_channels=width)[1] for cfg, at in placed if index in at]
            return nn.Sequential(*(block(width) for _ in range(blocks)), *map(_Contiguous, attention))

        with reporting("MMCVUNet"):
            self.encoder = nn.ModuleList(level(index) for index in range(len(widths)))
            self.decoder = nn.ModuleList(level(index) for index in range(len(widths) - 1))
        self.stem = nn.Conv2d(channels, widths[0], 3, padding=1)
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, stride=2) for fine, coarse in pairwise(widths))
        self.head = nn.Conv2d(widths[0], channels, 3, padding=1)
        start_near_zero(self.head)

    def forward(self, prepared: Tensor) -> Tensor:
        skips = [self.encoder[0](self.stem(prepared))]
        for down, level in zip(self.down, self.encoder[1:], strict=True):
            skips.append(level(down(skips[-1])))
        features = skips.pop()
        for up, level in zip(self.up[::-1], self.decoder[::-1], strict=True):
            features = level(up(features) + skips.pop())
        return prepared + self.head(features)


class _Contiguous(nn.Sequential):
    """mmcv's plugins reshape with ``view``, which can fail on the channels-last tensors that training uses."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.contiguous())


def _checked(arguments: Config) -> dict[str, Any]:
    """A copy of a brick's arguments, in which every nested config names a known brick of its kind."""
    checked = dict(arguments)
    for key, value in arguments.items():
        if key in _BRICKS and value is not None:
            type_of(value, f"mmcv {key} type", _BRICKS[key])
            checked[key] = _checked(value)
    return checked


def _place(plugin: Config, depth: int) -> tuple[dict[str, Any], Sequence[int]]:
    """A plugin's config as mmcv takes it, and its levels."""
    config = _checked(dict(plugin=plugin))["plugin"]
    levels = config.pop("levels", (depth - 1,))
    if not isinstance(levels, list | tuple) or not levels or any(level not in range(depth) for level in levels):
        raise InputError(f"The levels of {config['type']} must be a list of numbers from 0 to {depth - 1}: {levels}.")
    return config, levels

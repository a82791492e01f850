"""Losses that need no pretrained network."""

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.losses.base import Loss
from udctoolbox.metrics.fidelity import PSNR, SSIM
from udctoolbox.registry import LOSSES


@LOSSES.register_module()
class L1(Loss):
    """Mean absolute error."""

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return F.l1_loss(output, target)


@LOSSES.register_module()
class MSE(Loss):
    """Mean squared error."""

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return F.mse_loss(output, target)


@LOSSES.register_module()
class Charbonnier(Loss):
    """A smooth L1: the mean of ``sqrt(error^2 + epsilon^2)``."""

    def __init__(self, *, epsilon: float = 1e-3) -> None:
        super().__init__()
        self.epsilon = epsilon

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return ((output - target).square() + self.epsilon**2).sqrt().mean()


@LOSSES.register_module(name="PSNR")
class PSNRLoss(Loss):
    """Minus the mean PSNR in dB."""

    def __init__(self) -> None:
        super().__init__()
        self.metric = PSNR()

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return -self.metric(output, target).mean()


@LOSSES.register_module(name="SSIM")
class SSIMLoss(Loss):
    """One minus the mean SSIM."""

    def __init__(self) -> None:
        super().__init__()
        self.metric = SSIM()

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return 1 - self.metric(output, target).mean()


@LOSSES.register_module()
class FFT(Loss):
    """Mean absolute error of the real and imaginary parts of the orthonormal spectrum."""

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return torch.view_as_real(torch.fft.rfft2(output - target, norm="ortho")).abs().mean()


@LOSSES.register_module()
class LogMSE(Loss):
    """The mean, in dB, of each crop's squared error plus ``floor`` times the batch's median one.

    Like minus the PSNR, it weighs easy and hard frames alike. The median keeps flat crops, which add little to their
    frame's error, from outweighing the rest.
    """

    def __init__(self, *, floor: float = 1.0) -> None:
        super().__init__()
        self.floor = floor

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        errors = (output - target).square().mean((1, 2, 3))
        median = errors.detach().sort().values[len(errors) // 2]  # `median` has no repeatable GPU kernel
        return 10 * (errors + self.floor * median + 1e-8).log10().mean()

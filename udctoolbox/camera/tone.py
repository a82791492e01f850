"""The tone curve of processed photos: a power with a shoulder, which has an inverse in closed form.

For a stored value ``v`` from 0 to 1::

    p = ((v + toe)^gamma - toe^gamma) / ((1 + toe)^gamma - toe^gamma)
    light = (1 - shoulder) p / (1 - shoulder p)

Black and white stay 0 and 1. Below black the curve is a straight line, and above white ``light`` is linear in ``p``.
"""

from collections.abc import Sequence

from torch import Tensor

LINEAR, SRGB = (1.0, 0.0), (2.45, 0.0)
"""Gamma and shoulder. The second is within two 8-bit levels of the sRGB curve."""
_TOE = 0.08


def to_light(stored: Tensor, tone: Sequence[float] | Tensor) -> Tensor:
    gamma, shoulder = tone
    black, span = _TOE**gamma, (1 + _TOE) ** gamma - _TOE**gamma
    power = ((stored.clamp(min=0) + _TOE) ** gamma - black) / span
    inside, below = power.clamp(max=1), stored.clamp(max=0) * (gamma * black * (1 - shoulder) / (span * _TOE))
    return (1 - shoulder) * inside / (1 - shoulder * inside) + (power - inside) / (1 - shoulder) + below


def from_light(light: Tensor, tone: Sequence[float] | Tensor) -> Tensor:
    gamma, shoulder = tone
    black, span = _TOE**gamma, (1 + _TOE) ** gamma - _TOE**gamma
    inside = light.clamp(0, 1)
    power = inside / (1 - shoulder + shoulder * inside) + (light - 1).clamp(min=0) * (1 - shoulder)
    below = light.clamp(max=0) * (span * _TOE / (gamma * black * (1 - shoulder)))
    return (power * span + black) ** (1 / gamma) - _TOE + below

"""The parameters that are fitted on cells, and their Gaussian priors.

A prior's weight is about 1 / deviation^2 of the parameter's values or differences. The weights are the same for every
camera, and were chosen by leave-one-out on UDC 2020's two displays and on UDC-SIT's phone.
"""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from udctoolbox.camera.optics import FittedOptics
from udctoolbox.layers.grids import size_of

_HIDDEN_KNOTS, _OUTSIDE_KNOTS = 56, 16
"""Along the frame's longer side."""
_MEAN_SHADING_WEIGHT = 1e4
"""Holds the mean log shading at zero, since the kernels carry the overall gain."""
_SHARED_OUTSIDE_WEIGHT = 10.0
"""Leaves to the camera what all pairs' surroundings share. Otherwise a new frame would lack it."""


def _size(values: Tensor) -> Tensor:
    return values.square().sum()


def _rough(values: Tensor, dim: int = -1, order: int = 1) -> Tensor:
    return _size(values.diff(order, dim))


def _membrane(knots: Tensor, size_weight: float = 0.3) -> Tensor:
    return _rough(knots, -1) + _rough(knots, -2) + size_weight * _size(knots)


def _swirl(polar: Tensor) -> Tensor:
    """Roughness along both axes of a (radii, angles) table, and a little of its size."""
    return _rough(polar, -2) + _size(polar - polar.roll(1, -1)) + 0.1 * _size(polar)


def _spikes(polar: Tensor) -> Tensor:
    """Diffraction spikes run outwards, so change along the radius costs more."""
    return _swirl(polar) + 2 * _rough(polar, -2)


def _bending(knots: Tensor) -> Tensor:
    """A thin plate's energy, with a little tension so that a tilt is not free."""
    across, down = knots.diff(dim=-1), knots.diff(dim=-2)
    return _rough(across, -1) + _rough(down, -2) + 2 * _rough(across, -2) + 0.03 * (_size(across) + _size(down))


@dataclass(frozen=True)
class Parameter:
    """An array of unknowns, whose prior is ``exp(-weight * energy(values))``."""

    shape: tuple[int, ...]
    step: float
    """The optimisers work in multiples of this, which changes the error about as much for every parameter."""
    weight: float
    energy: Callable[[Tensor], Tensor] = _size


def of_camera(optics: FittedOptics) -> dict[str, Parameter]:
    """What the channels share is a parameter of its own, so that the priors can hold their differences tighter."""
    (channels, radii, angles), knots = optics.haze_pattern.shape, size_of(optics.shading)
    parameters = dict(
        profile=Parameter((1, radii), 5, 1, lambda values: _rough(values, order=2)),
        profile_colour=Parameter((channels, radii), 1, 10, _rough),
        pattern=Parameter((1, radii, angles // 2), 8, 0.1, _spikes),  # a PSF is nearly symmetric about its centre
        pattern_odd=Parameter((1, radii, angles), 3, 1, _swirl),
        pattern_colour=Parameter((channels, radii, angles // 2), 2, 1, _swirl),
        fading=Parameter((4, optics.outside.shape[1] - 1), 5, 3, lambda values: _rough(values) + 0.1 * _size(values)),
        core_gain=Parameter((channels,), 0.5, 1e3),
        crosstalk=Parameter((channels, channels), 0.3, 30),
        core_crosstalk=Parameter((channels, channels), 1, 300),
        shading=Parameter((1, *knots), 1, 1e3, _bending),
        shading_colour=Parameter((channels, *knots), 0.3, 1e4, _bending),
        haze_shading=Parameter((1, *knots), 1.5, 1e3, _bending),
        haze_shading_colour=Parameter((channels, *knots), 0.3, 1e4, _bending),
        black=Parameter((channels,), 0.2, 1e3 if optics.tone else 1e4),
    )
    if optics.tone:  # a change of the curve changes the overall gain too
        parameters |= dict(
            gamma=Parameter((), 3, 1), shoulder=Parameter((), 0.3, 10), exposure=Parameter((channels, 1, 1), 0.3, 1)
        )
    return parameters


def of_pair(optics: FittedOptics, lamps: bool) -> dict[str, Parameter]:
    """The logarithms of a pair's gain, of the light that its clipped pixels hide, and of its outside light.

    Scenes with ``lamps`` in the frame have them beyond it too, so their outside light may vary far more.
    """
    hidden, outside = (
        [max(4, round(count * n / max(optics.frame_size))) for n in optics.frame_size]
        for count in (_HIDDEN_KNOTS, _OUTSIDE_KNOTS)
    )
    return dict(
        gains=Parameter((optics.channels,), 1, 1),
        hidden=Parameter((1, *hidden), 20, 0.02, lambda knots: _membrane(knots, 0.01)),
        hidden_level=Parameter((1, 1, 1), 5, 0.1),
        hidden_colour=Parameter((optics.channels, 1, 1), 2, 10),
        outside=Parameter((1, *outside), 10, 0.3 if lamps else 5, _membrane),
        outside_colour=Parameter((optics.channels, *outside), 5, 3 if lamps else 30, _membrane),
    )


def ties(values: dict[str, Tensor]) -> Tensor:
    """The priors that span several parameters or pairs."""
    shading, outside = (values[name] + values[f"{name}_colour"] for name in ("shading", "outside"))
    return _MEAN_SHADING_WEIGHT * _size(shading.mean((1, 2))) + _SHARED_OUTSIDE_WEIGHT * _membrane(outside.mean(0))

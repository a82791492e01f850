"""Between a Bayer mosaic and colour. A pattern such as ``"RGGB"`` names the colours of the top left 2x2 pixels."""

from itertools import product

import numpy as np

_SITES = list(product(range(2), repeat=2))
# Malvar, He and Cutler (2004), Fig. 2, in eighths: green at a red or blue pixel, the colour of a green pixel's left
# and right neighbours, and blue at red or red at blue.
_GREEN = [[0, 0, -1, 0, 0], [0, 0, 2, 0, 0], [-1, 2, 4, 2, -1], [0, 0, 2, 0, 0], [0, 0, -1, 0, 0]]
_ACROSS = [[0, 0, 0.5, 0, 0], [0, -1, 0, -1, 0], [-1, 4, 5, 4, -1], [0, -1, 0, -1, 0], [0, 0, 0.5, 0, 0]]
_DIAGONAL = [[0, 0, -1.5, 0, 0], [0, 2, 0, 2, 0], [-1.5, 0, 6, 0, -1.5], [0, 2, 0, 2, 0], [0, 0, -1.5, 0, 0]]


def demosaic(samples: np.ndarray, pattern: str, neutral: tuple[float, ...] = (1, 1, 1)) -> np.ndarray:
    """Float (H, W) to (H, W, 3), keeping each sample. The filter is linear, so it is one more part of a camera's PSF.

    It carries detail from one colour to another, and so works on samples divided by the response to white.
    """
    import cv2

    colours = np.array(["RGB".index(letter) for letter in pattern]).reshape(2, 2)
    balanced, image = np.empty(samples.shape, np.float32), np.empty((*samples.shape, 3), np.float32)
    for row, column in _SITES:
        balanced[row::2, column::2] = samples[row::2, column::2] / neutral[colours[row, column]]
    kernels = np.array([_GREEN, _ACROSS, _DIAGONAL], np.float32) / 8
    green, across, diagonal, down = (cv2.filter2D(balanced, -1, kernel) for kernel in (*kernels, kernels[1].T.copy()))
    for row, column in _SITES:
        own = colours[row, column]
        if own == 1:
            sources = {own: balanced, colours[row, 1 - column]: across, colours[1 - row, column]: down}
        else:
            sources = {own: balanced, 1: green, 2 - own: diagonal}
        for colour, source in sources.items():
            image[row::2, column::2, colour] = source[row::2, column::2] * neutral[colour]
    return image


def mosaic(image: np.ndarray, pattern: str) -> np.ndarray:
    """(H, W, 3) to the samples (H, W) that a sensor would hold."""
    samples = np.empty(image.shape[:2], image.dtype)
    for (row, column), letter in zip(_SITES, pattern, strict=True):
        samples[row::2, column::2] = image[row::2, column::2, "RGB".index(letter)]
    return samples

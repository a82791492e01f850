"""Spoil aligned pairs as shooting by hand would, to measure what alignment recovers.

    python benchmarks/moved_pairs.py ALIGNED OUTPUT [--seed N]

Each clean half is moved by up to 30 px, turned by up to 1 degree, scaled by up to 2 % and exposed up to 20 % more or
less, and one object in it is moved. The pairs are taken to be linear. OUTPUT then serves any command, and the script
prints how far the aligner's warp lies from the true one.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

from udctoolbox.data.corrections import measure, settle
from udctoolbox.data.layouts import find_pairs
from udctoolbox.data.warps import positions, radius
from udctoolbox.io.encodings import WHITE, Encoding
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import write_frame


def spoil(clean: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, float]:
    """The moved clean half, the matrix (2, 3) that took its pixels there, and its gain."""
    height, width = clean.shape[:2]
    side = min(height, width) // 5
    top, left = (random.integers(length // 8, length * 7 // 8 - 2 * side) for length in (height, width))
    y, x = np.ogrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    image, disc = clean.astype(np.float32), x * x + y * y < 1
    down, right = top + side // 2, left + side
    image[down : down + side, right : right + side][disc] = clean[top : top + side, left : left + side][disc]

    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), random.uniform(-1, 1), random.uniform(0.98, 1.02))
    matrix[:, 2] += random.uniform(-30, 30, 2)
    image = cv2.warpAffine(image, matrix, (width, height), flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT)
    gain = random.uniform(0.8, 1.2)
    return (gain * image).round().clip(0, WHITE[clean.dtype]).astype(clean.dtype), matrix, gain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("aligned")
    parser.add_argument("output", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True)
    random, before, after, truth = np.random.default_rng(arguments.seed), {}, {}, {}
    for pair in find_pairs(arguments.aligned):
        degraded, clean = pair.pixels()
        moved, *truth[pair.name] = spoil(clean, random)
        for half, pixels in (("LQ", degraded), ("HQ", moved)):
            write_frame(arguments.output / half / f"{pair.name}.png", Frame(pixels))
        before[pair.name], after[pair.name] = (measure(degraded, image, Encoding()) for image in (clean, moved))

    corrections, _ = settle({name: found for name, found in after.items() if not isinstance(found, str)})
    for name, (matrix, gain) in truth.items():
        if name not in corrections:
            print(f"{name} is dropped: {after[name]}")
            continue
        size, correction = corrections[name].size, corrections[name]
        grid, centre = positions(size, (32, 32)), (np.array(size[::-1]) - 1) / 2
        found, own = (np.dstack(m[name].warp(*grid)) * radius(size) + centre for m in (after, before))
        plain = np.dstack(np.broadcast_arrays(*grid)) * radius(size) + centre
        errors = [found - points @ matrix[:, :2].T - matrix[:, 2] for points in (plain, own)]
        errors[0] -= errors[0].mean((0, 1))
        total, repeat = (np.sqrt((error**2).sum(2).mean()) for error in errors)
        print(
            f"{name}: RMS error {total:.2f} px about a common offset, {repeat:.2f} px against the fit to the unmoved "
            f"pair; gain {gain:.3f}, corrected by {1 if correction.gain is None else correction.gain.mean():.3f}; "
            f"{1 - correction.mask().mean():.1%} masked"
        )


if __name__ == "__main__":
    main()

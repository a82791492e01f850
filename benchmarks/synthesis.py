"""`synthesize` with the statistical generator against a plain scipy and Pillow script, on the same 1024x2048 photos.

python benchmarks/synthesis.py [PAIRS]
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import tuned  # noqa: F401

# isort: split
import numpy as np
from PIL import Image
from scipy.signal import fftconvolve
from timing import race

import udctoolbox
from udctoolbox.data.scenes import dead_leaves
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import to_pixels, write_frame


def script(photos: Path, psf: np.ndarray) -> None:
    rng, radius = np.random.default_rng(0), len(psf) // 2
    with TemporaryDirectory() as folder:
        for path in photos.iterdir():
            srgb = np.asarray(Image.open(path), np.float32) / 255
            clean = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
            padded = np.pad(clean, ((radius, radius), (radius, radius), (0, 0)), "symmetric")
            blurred = fftconvolve(padded, psf, "valid", axes=(0, 1))
            noisy = blurred + np.sqrt(5.5e-6 + 1.8e-4 * blurred.clip(0)) * rng.standard_normal(
                blurred.shape, np.float32
            )
            for half, image in (("LQ", noisy), ("HQ", clean)):
                Image.fromarray((255 * image.clip(0, 1)).round().astype(np.uint8)).save(f"{folder}/{half}{path.name}")


def ours(photos: Path) -> None:
    with TemporaryDirectory() as folder:
        udctoolbox.synthesize("sgm_toled", photos, output=folder, input_space="srgb", device="cpu")


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 8
    psf = udctoolbox.load("sgm_toled").state_dict()["stages.blur.psf"][0, 0].permute(1, 2, 0).numpy()
    with TemporaryDirectory() as folder:
        photos = Path(folder)
        for index in range(count):
            write_frame(photos / f"{index}.png", Frame(to_pixels(dead_leaves(1024, 2048, index, "srgb"))))
        race(f"{count} pairs", {"synthesize": lambda: ours(photos), "scipy and Pillow": lambda: script(photos, psf)}, 1)


if __name__ == "__main__":
    main()

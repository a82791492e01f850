"""PSNR, SSIM and CIEDE2000 against scikit-image, on 8-bit pairs. Run: python benchmarks/metrics.py"""

import time
from collections.abc import Callable

import tuned  # noqa: F401

# isort: split
import numpy as np
import torch
from skimage.color import deltaE_ciede2000, rgb2lab
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from udctoolbox.data.scenes import dead_leaves
from udctoolbox.evaluation.protocols import Scorer
from udctoolbox.io.images import to_pixels, to_tensor
from udctoolbox.tools.common import print_table

Score = Callable[[np.ndarray, np.ndarray], list[float]]


def ours(*keys: str) -> Score:
    scorer = Scorer(extra=["CIEDE2000"])
    return lambda image, clean: list(scorer.many([to_tensor(image)], to_tensor(clean), keys)[0].values())


def their_fidelity(dtype: type) -> Score:
    def score(image: np.ndarray, clean: np.ndarray) -> list[float]:
        image, clean = image.astype(dtype) / 255, clean.astype(dtype) / 255
        options = dict(channel_axis=2, gaussian_weights=True, use_sample_covariance=False, data_range=1)
        return [peak_signal_noise_ratio(clean, image, data_range=1), structural_similarity(clean, image, **options)]

    return score


def their_colour(image: np.ndarray, clean: np.ndarray) -> list[float]:
    return [deltaE_ciede2000(rgb2lab(clean), rgb2lab(image)).mean()]


def best(score: Score, *pair: np.ndarray) -> tuple[float, np.ndarray]:
    """The least CPU time of three runs, so that threads give no advantage."""
    times = []
    for _ in range(3):
        start = time.process_time()
        values = score(*pair)
        times.append(time.process_time() - start)
    return min(times), np.array(values)


def main() -> None:
    torch.manual_seed(0)
    cases = {
        "PSNR + SSIM, theirs in float64": (ours("psnr", "ssim"), their_fidelity(np.float64)),
        "PSNR + SSIM, theirs in float32": (ours("psnr", "ssim"), their_fidelity(np.float32)),
        "CIEDE2000": (ours("ciede2000"), their_colour),
    }
    rows = []
    for height, width in ((256, 256), (1024, 2048)):
        clean = dead_leaves(height, width, seed=0)
        pair = to_pixels(0.9 * clean + 0.02 * torch.randn_like(clean)), to_pixels(clean)
        for name, scores in cases.items():
            (own, values), (other, expected) = (best(score, *pair) for score in scores)
            times = f"{1e3 * own:.1f}", f"{1e3 * other:.1f}", f"{other / own:.1f}x"
            rows.append([name, f"{height}x{width}", *times, f"{abs(values - expected).max():.0e}"])
    print_table(["Scores", "Size", "Ours (CPU ms)", "scikit-image", "Ratio", "Largest difference"], rows)


if __name__ == "__main__":
    main()

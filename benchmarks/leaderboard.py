"""How long fifty saved results of 2,000 images take to rank, the first time and again.

python benchmarks/leaderboard.py [ENTRIES [IMAGES]]
"""

import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from udctoolbox import leaderboard
from udctoolbox.evaluation.results import ScoredImage, make_result, write_result


def write_entry(path: Path, count: int, seed: int) -> Path:
    scores = np.random.default_rng(seed).normal((30 + seed / 50, 0.9, 0.2), (1, 0.01, 0.02), (count, 3)).tolist()
    before = {"psnr": 20.0, "ssim": 0.5, "lpips_vgg": 0.4}
    images = [ScoredImage(str(i), f"{i:016x}", dict(zip(before, scores[i], strict=True)), before) for i in range(count)]
    write_result(make_result(path.stem, "standard", {"path": "random", "split": None, "display": None}, images), path)
    return path


def main(entries: int = 50, images: int = 2000) -> None:
    with TemporaryDirectory() as folder:
        os.environ["UDCTOOL_CACHE"] = folder
        paths = [write_entry(Path(folder) / f"{seed}.json", images, seed) for seed in range(entries)]
        for attempt in ("first", "again"):
            wall, cpu = time.perf_counter(), time.process_time()
            leaderboard(paths).markdown()
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            print(f"{entries} entries of {images} images, {attempt}: {wall:.2f} s, of which {cpu:.2f} s on a CPU")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""The time and memory that aligning one pair takes, from pixels to the warped clean half and its mask."""

import resource
import time

import cv2
import numpy as np
from moved_pairs import spoil

from udctoolbox.data.alignment import align_pairs
from udctoolbox.data.lazy import LazyImage
from udctoolbox.data.pairs import Pair
from udctoolbox.data.scenes import dead_leaves
from udctoolbox.io.images import to_pixels


def main() -> None:
    random = np.random.default_rng(0)
    for height, width in ((1024, 2048), (3000, 4000)):
        clean = cv2.resize(to_pixels(dead_leaves(768, 1024, seed=0)), (width, height), interpolation=cv2.INTER_CUBIC)
        degraded = cv2.blur(clean, (7, 1)) // 2 + random.integers(4, size=clean.shape, dtype=np.uint8)
        for label, half in (("in place", clean), ("moved", spoil(clean, random)[0])):
            pair = Pair("0", LazyImage.of_array("degraded", degraded), LazyImage.of_array("clean", half))
            wall, cpu = time.perf_counter(), time.process_time()
            (aligned,) = align_pairs([pair]).pairs
            aligned.pixels(), aligned.valid()
            print(
                f"{width}x{height}, {label}: {time.perf_counter() - wall:.2f} s, {time.process_time() - cpu:.2f} s of "
                f"CPU time; peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB"
            )


if __name__ == "__main__":
    main()

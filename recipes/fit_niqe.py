"""Fit the model of natural photos that the metric NIQEOpen ships with.

python recipes/fit_niqe.py PHOTOS
"""

import sys
from pathlib import Path

from safetensors.torch import save_file

from udctoolbox.io.images import list_images, read_photo
from udctoolbox.metrics.blind import PRISTINE, deepinv_niqe

if __name__ == "__main__":
    photos = [255 * read_photo(path, None, "srgb")[0].double() for path in list_images(Path(sys.argv[1]))]
    mean, covariance = deepinv_niqe(None).create_weights(photos)
    save_file({"mean": mean.contiguous(), "covariance": covariance.contiguous()}, str(PRISTINE))
    print(f"Fitted {len(photos)} photos into {PRISTINE}")

"""What binning, cropping and JPEG cost a model that holds a camera, as PSNR in dB on real pairs.

python benchmarks/geometry.py MODEL DATA [DATA ...] [--display NAME] [--plain]

Each case is compared with the whole, lossless frame's result, reduced or cut alike. --plain adds what the JPEG cases
score without the allowance for compression.
"""

import argparse
import io

import tuned  # noqa: F401

# isort: split
import numpy as np
from PIL import Image
from torch import Tensor

from udctoolbox.camera.model import camera_in
from udctoolbox.data.layouts import find_pairs
from udctoolbox.inference.geometry import restore_view
from udctoolbox.inference.images import ready
from udctoolbox.inference.runtime import Runtime
from udctoolbox.io.geometry import Geometry
from udctoolbox.io.images import as_saved, to_pixels, to_tensor


def psnr(image: Tensor, clean: Tensor) -> float:
    return float(-10 * (as_saved(image, np.uint8) - clean).square().mean().log10())


def through_jpeg(frame: Tensor, subsampling: str) -> Tensor:
    Image.fromarray(to_pixels(frame[0])).save(file := io.BytesIO(), "JPEG", quality=90, subsampling=subsampling)
    return to_tensor(np.array(Image.open(file)), frame.device)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", nargs="+")
    parser.add_argument("--display")
    parser.add_argument("--device")
    parser.add_argument("--plain", action="store_true")
    options = parser.parse_args()
    model, runtime = ready(options.model, options.device), Runtime()
    if (camera := camera_in(model)) is None:
        parser.error(f"{options.model} holds no camera.")
    height, width = (side // 2 for side in camera.frame_size)
    geometries = {
        "half size": Geometry(scale=0.5),
        "middle quarter": Geometry(window=(width // 2, height // 2, width, height)),
        "top left quarter": Geometry(window=(0, 0, width, height)),
    }
    print("pair  case                 whole    case    loss")

    def row(name: str, case: str, whole: float, score: float) -> None:
        print(f"{name:5} {case:19} {whole:6.2f}  {score:6.2f}  {whole - score:6.2f}", flush=True)

    for pair in (pair for data in options.data for pair in find_pairs(data, display=options.display)):
        degraded, clean = (half[None].to(model.device) for half in pair.tensors())
        whole = runtime(model, degraded)
        for case, geometry in geometries.items():
            view = camera.view(geometry)
            restored = restore_view(model, as_saved(view.cut(degraded), np.uint8), runtime, geometry.window)
            row(pair.name, case, *(psnr(image, view.cut(clean)) for image in (view.cut(whole), restored)))
        for subsampling in ("4:2:0", "4:4:4"):
            frame, case = through_jpeg(degraded, subsampling), f"JPEG 90 {subsampling}"
            row(pair.name, case, psnr(whole, clean), psnr(restore_view(model, frame, runtime), clean))
            if options.plain:
                row(pair.name, f"{case} plain", psnr(whole, clean), psnr(runtime(model, frame), clean))


if __name__ == "__main__":
    main()

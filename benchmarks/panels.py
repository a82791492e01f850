"""How well a camera made from a panel matches direct convolution, and whether `udctool psf` ranks panels rightly.

python benchmarks/panels.py PHOTOS [MASK...]      PHOTOS is a folder of at least eight sRGB photos of 512x512 or more
"""

import sys
import time

import torch
from einops import rearrange
from torch import Tensor

from udctoolbox.camera.from_psf import camera_from_psf
from udctoolbox.camera.panels import panel_psf
from udctoolbox.degradations.blur import PSFBlur
from udctoolbox.io.colour import srgb_to_linear
from udctoolbox.io.images import list_images, read_image
from udctoolbox.restorers.wiener import Wiener


def psnr(image: Tensor, reference: Tensor) -> str:
    return f"{-10 * (image - reference).square().mean().log10():.1f}"


def main(photos: str, *masks: str) -> None:
    torch.manual_seed(0)
    tiles = torch.stack([read_image(path)[:, :512, :512] for path in list_images(photos)[:8]])
    scene = srgb_to_linear(rearrange(tiles, "(rows columns) c h w -> 1 c (rows h) (columns w)", rows=2))
    layouts = [("stripes", 0.1), ("stripes", 0.2), ("pentile", 0.2), ("stripes", 0.6), *((mask, 1) for mask in masks)]
    print("Layout | Within the window | Against direct convolution | Restorable PSNR | Wiener filter | CPU seconds")
    for mask, ratio in layouts:
        started = time.process_time()
        psf = panel_psf(mask, open_ratio=ratio)
        camera = camera_from_psf(psf, scene.shape[2:])
        seconds = time.process_time() - started
        kernel, light = psf.kernel((2049, 2049)), psf.transmission[:, None, None]
        veil = (light - kernel.sum((1, 2), keepdim=True)) * scene.mean((2, 3), keepdim=True)
        direct = PSFBlur(psf=kernel.permute(1, 2, 0), as_stored=True)(scene) + veil
        match = psnr(camera.optics.predict(scene) / light, direct / light)
        restored = psnr(Wiener(camera=camera).restore(camera.sensor(direct)).clamp(0, 1), scene)
        figures = (f"{psf.within.mean():.0%}", match, f"{psf.restorable_psnr():.1f}", restored, f"{seconds:.2f}")
        print(f"{mask}:{ratio}", *figures, sep=" | ")


if __name__ == "__main__":
    main(*sys.argv[1:])

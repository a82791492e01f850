"""The README's picture, a simulated night scene before and after: python recipes/picture.py docs/before-after.jpg"""

import sys

import torch
from night_street import render
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

import udctoolbox
from udctoolbox.camera.model import Camera
from udctoolbox.io.colour import convert
from udctoolbox.io.images import to_pixels
from udctoolbox.metrics.fidelity import PSNR

DISPLAY = "poled"
PANEL, GAP = (960, 600), 8


def panel(frame: Tensor, label: str) -> Image.Image:
    """The middle of a linear frame (1, C, H, W), at its full height, for a screen."""
    picture = Image.fromarray(to_pixels(convert(frame[0].clamp(0, 1), "linear", "srgb")))
    spare = (picture.width - picture.height * PANEL[0] / PANEL[1]) / 2
    picture = picture.resize(PANEL, Image.Resampling.LANCZOS, (spare, 0, picture.width - spare, picture.height))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(28)
    draw.rectangle((0, PANEL[1] - 48, draw.textlength(label, font) + 28, PANEL[1]), "black")
    draw.text((14, PANEL[1] - 24), label, "white", font, "lm")
    return picture


@torch.no_grad()
def main() -> None:
    camera = Camera.of(udctoolbox.load(f"camera-{DISPLAY}"))
    (height, width), margin = camera.frame_size, camera.optics.margin
    # With the margin, the camera takes the scene as the true light, in the frame and around it.
    scene = torch.from_numpy(render((height + 2 * margin, width + 2 * margin))).permute(2, 0, 1)[None]
    torch.manual_seed(0)
    captured = camera(scene)
    restored = udctoolbox.restore(f"guided-{DISPLAY}", captured)
    clean = scene[..., margin:-margin, margin:-margin].clamp(0, 1)
    print(f"PSNR: {PSNR()(captured, clean).item():.1f} dB as captured, {PSNR()(restored, clean).item():.1f} restored")
    sheet = Image.new("RGB", (2 * PANEL[0] + GAP, PANEL[1]), "white")
    sheet.paste(panel(captured, "Through the display (simulated)"), (0, 0))
    sheet.paste(panel(restored, "Restored"), (PANEL[0] + GAP, 0))
    sheet.save(sys.argv[1], quality=88, optimize=True)


if __name__ == "__main__":
    main()

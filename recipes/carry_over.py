"""Turns a `Guided` model into a `WholeFrameGuided` that restores nearly alike, to fine-tune it on lamps.

python recipes/carry_over.py GUIDED_MODEL OUT.safetensors

The two have the same U-Net, and scale its inputs alike for a frame whose brightness is a quarter of white. The overview
comes from `guided-start`, and the new inputs get weights of zero.
"""

import sys

import torch

import udctoolbox
from udctoolbox.restorers.whole_frame import WholeFrameGuided

_INPUTS = 17  # of each pixel
_OLD_INPUTS = (0, 1, 2, 12, 13, 14, 6, 7, 8)  # where Guided's lie among them: the estimate, the sharp one, the dehazed
_OUTPUT_RATIO = 8  # Guided's head is scaled by 0.1, and the new one by 0.05 times the brightness


@torch.no_grad()
def main() -> None:
    old = udctoolbox.load(sys.argv[1])
    sizes = {name: old.arguments[name] for name in ("widths", "depths")}
    new = WholeFrameGuided(camera=old.camera, penalties=(old.penalties[0], 2.5, old.penalties[1]), **sizes)
    new.load_state_dict(
        {n: w for n, w in old.state_dict().items() if not n.startswith(("stem.w", "head"))}, strict=False
    )
    new.overview.load_state_dict(udctoolbox.load("guided-start").overview.state_dict())
    for parameter in (new.stem.weight, *new.context.parameters()):
        parameter.zero_()
    places = [_INPUTS * pixel + index for pixel in range(4) for index in _OLD_INPUTS]
    new.stem.weight[:, places] = old.stem.weight.unflatten(1, (-1, 4)).transpose(1, 2).flatten(1, 2)
    for parameter, known in zip(new.head.parameters(), old.head.parameters(), strict=True):
        parameter[: len(known)] = _OUTPUT_RATIO * known
    udctoolbox.save(new, sys.argv[2], half=True)


if __name__ == "__main__":
    main()

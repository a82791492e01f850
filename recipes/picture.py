"""The README's picture: python recipes/picture.py docs/before-after.jpg"""

import sys

import torch

import udctoolbox
from udctoolbox.generators.base import Generator
from udctoolbox.generators.simulation import Simulation
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import to_pixels, write_frame
from udctoolbox.reports.page import centre, viewable
from udctoolbox.zoo.loading import load_as

simulation = Simulation(load_as(Generator, "camera-poled"), seed=2027)
clean = simulation.scene(0)
degraded = simulation.degrade(0, clean)
views = [
    viewable(centre(image, 400), "linear") for image in (degraded, udctoolbox.restore("guided-poled", degraded), clean)
]
gap = torch.ones(3, 400, 8)
write_frame(sys.argv[1], Frame(to_pixels(torch.cat([views[0], gap, views[1], gap, views[2]], 2)[:, 60:-60])))

"""Trains the zoo's `guided-start` on random cameras, from procedural scenes and openly licensed photos.

    python recipes/pretrain.py PHOTOS OUT/guided-start.safetensors [--steps N]

Each frame has a camera of its own, which `udctool train` does not provide for, so this script has its own short loop.
Run it again to resume.
"""

import argparse
import time
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from random_cameras import random_camera
from torch import Tensor

import udctoolbox
from udctoolbox.config import load_config
from udctoolbox.core.component import ModelInfo
from udctoolbox.core.devices import computes_in_bf16, move
from udctoolbox.core.files import atomic_path
from udctoolbox.core.seeding import seeded
from udctoolbox.data.scenes import dead_leaves
from udctoolbox.generators.simulation import Simulation
from udctoolbox.io.colour import convert
from udctoolbox.io.images import list_images, read_image
from udctoolbox.restorers.whole_frame import WholeFrameGuided
from udctoolbox.training.batches import Batches, RealFrames, SimulatedFrames
from udctoolbox.training.muon import ConvMuon
from udctoolbox.training.settings import parse
from udctoolbox.training.tasks.whole_frame import WholeFrame

SIZE, POOL, REFRESH = (256, 352), 256, 5
CPU = torch.device("cpu")


@lru_cache(256)
def photo(path: Path) -> Tensor:
    return (255 * read_image(path)).byte()


class RandomFrames(SimulatedFrames):
    """Every frame comes from another camera, and is prepared with an imperfect calibration of it."""

    def __init__(self, model: WholeFrameGuided, photos: list[Path]) -> None:
        super().__init__(Simulation(model.camera), model.prepare, POOL, REFRESH)
        self.model, self.photos = model, photos

    def _scene_in(self, space: str, rng: np.random.Generator) -> Tensor:
        if rng.random() < 0.2:
            return dead_leaves(*SIZE, int(rng.integers(1 << 31)), space)
        image = photo(self.photos[rng.integers(len(self.photos))])
        image = image.mT if rng.random() < 0.3 else image
        zoom = min(side / wanted for side, wanted in zip(image.shape[1:], SIZE, strict=True))
        zoom = zoom if space == "srgb" and rng.random() < 0.6 else min(zoom, rng.uniform(0.7, 2.0))
        rows, columns = (int(zoom * side) for side in SIZE)
        top, left = rng.integers((image.shape[1] - rows + 1, image.shape[2] - columns + 1))
        window = image[None, :, top : top + rows, left : left + columns] / 255
        scene = F.interpolate(window, SIZE, mode="bicubic", antialias=True)[0].clamp(0, 1)
        if rng.random() < 0.5:  # the clean camera's own lens is often soft
            scene = scene.lerp(F.avg_pool2d(scene, 3, 1, 1, count_include_pad=False), rng.uniform(0, 1))
        light = convert(scene[rng.permutation(3).tolist()] if rng.random() < 0.3 else scene, "srgb", "linear")
        light = light * min(1.0, rng.uniform(0.08, 0.3) / (float(light.mean()) + 1e-3)) + rng.uniform(0, 0.015)
        return convert(light.clamp(max=1), "linear", space)

    @torch.no_grad()
    def _make(self, index: int) -> tuple[Tensor, Tensor]:
        rng = np.random.default_rng(index)
        self.model.camera, true = random_camera(SIZE, rng)
        simulation, processed = Simulation(true), true.info.input_space == "srgb"
        simulation.lamps, simulation.exposure, simulation.jpeg = 0.85 if processed else 0.3, 0.3, 0.15
        degraded, clean = simulation.pair(index, self._scene_in(true.info.input_space, rng))
        return self.model.prepare(degraded[None])[0], clean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=16_000)
    options = parser.parse_args()
    settings = parse(load_config("guided") | dict(simulate=dict(generator="random", ratio=1.0), flips=True))
    with seeded("pretraining"):
        model = WholeFrameGuided(camera=random_camera(SIZE, np.random.default_rng(0))[0])
    task = move(WholeFrame(model=model, losses=settings.task["losses"]), CPU).train()
    frames = RandomFrames(model, list_images(options.photos))
    batches = Batches(settings, RealFrames([], model.prepare, CPU), frames, overview_cell=model.overview_cell)
    optimizer, checkpoint, first = ConvMuon(model.parameters(), weight_decay=0.03), options.out.with_suffix(".pt"), 0
    if checkpoint.exists():
        first, weights, state = torch.load(checkpoint)
        model.load_state_dict(weights, strict=False)
        optimizer.load_state_dict(state)
    recent = []
    for step in range(first, options.steps):
        progress = step / options.steps  # a short warm-up, a plateau and a linear decay
        optimizer.param_groups[0]["lr"] = 2.5e-3 * min(1.0, (step + 1) / 100, (1.01 - progress) / 0.5)
        batch = batches.draw(step)
        with torch.autocast("cpu", torch.bfloat16, enabled=computes_in_bf16(CPU)):
            losses = torch.stack(list(task.losses(batch).values()))
        losses.sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 30.0, error_if_nonfinite=True)
        optimizer.step()
        optimizer.zero_grad()
        recent.append(losses.detach())
        if (step + 1) % 250 == 0 or step + 1 == options.steps:
            print(step + 1, torch.stack(recent[-250:]).mean(0), f"{time.process_time():.0f} CPU s", flush=True)
            with atomic_path(checkpoint) as partial:
                torch.save((step + 1, model.network_state(), optimizer.state_dict()), partial)
    model.info = ModelInfo(licence="Apache-2.0", description="The weights that adapt starts from.")
    udctoolbox.save(model, options.out, half=True)


if __name__ == "__main__":
    main()

"""Trains the zoo's `guided-start` on random cameras, from procedural scenes and openly licensed photos.

    python recipes/pretrain.py PHOTOS OUT/guided-start.safetensors [--minutes N] [--batch N] [--start MODEL]

Each frame has a camera of its own, which `udctool train` does not provide for, so this script has its own short loop.
It is meant for a GPU, which all the other cores keep supplied with frames.
"""

import argparse
import os
import threading
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from random_cameras import log_uniform, random_camera
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

import udctoolbox
from udctoolbox.core.component import ModelInfo
from udctoolbox.core.devices import computes_in_bf16, move, pick_device
from udctoolbox.core.seeding import seeded
from udctoolbox.data.scenes import dead_leaves
from udctoolbox.generators.lighting import swells
from udctoolbox.generators.simulation import Simulation
from udctoolbox.io.colour import convert
from udctoolbox.io.images import list_images, read_image
from udctoolbox.layers.grids import shrink
from udctoolbox.restorers.whole_frame import WholeFrameGuided
from udctoolbox.training.graphs import graphed
from udctoolbox.training.muon import ConvMuon
from udctoolbox.training.task import Batch, Losses
from udctoolbox.training.tasks.supervised import deblocked
from udctoolbox.training.tasks.whole_frame import WholeFrame

SIZE, POOL = (256, 352), 300
"""Each step trains on whole frames from a pool of so many batches. Each new frame replaces the oldest one."""


def new_model() -> WholeFrameGuided:
    with seeded("pretraining"):
        return WholeFrameGuided(camera=random_camera(SIZE, np.random.default_rng(0))[0])


class RandomFrames(Dataset[Tensor]):
    """Frames of random cameras, each prepared with an imperfect calibration and stacked on its clean image."""

    def __init__(self, photos: Path) -> None:
        self.model = new_model()
        self.photos = [(255 * read_image(path)).round().byte() for path in list_images(photos)]

    def _photo(self, whole: bool, rng: np.random.Generator) -> Tensor:
        image = self.photos[rng.integers(len(self.photos))]
        image = image.mT if rng.random() < 0.3 else image
        zoom = min(side / wanted for side, wanted in zip(image.shape[1:], SIZE, strict=True))
        zoom = zoom * rng.uniform(0.6, 1) if whole else min(zoom, log_uniform(rng, 0.5, 2.0))
        rows, columns = (int(zoom * side) for side in SIZE)
        top, left = rng.integers((image.shape[1] - rows + 1, image.shape[2] - columns + 1))
        window = image[None, :, top : top + rows, left : left + columns] / 255
        scene = F.interpolate(window, SIZE, mode="bicubic", antialias=True)[0].clamp(0, 1)
        return scene[rng.permutation(3).tolist()] if rng.random() < 0.3 else scene

    def _scene(self, space: str, rng: np.random.Generator) -> Tensor:
        if rng.random() < 0.12:
            return dead_leaves(*SIZE, int(rng.integers(1 << 31)), space)
        whole = rng.random() < (0.6 if space == "srgb" else 0.25)
        scene = max((self._photo(whole, rng) for _ in range(2)), key=lambda photo: photo.diff().abs().mean())
        if rng.random() < 0.25:  # a collage, so that the network cannot learn the photos by heart
            scene = scene.lerp(self._photo(whole, rng), (swells(scene, rng) * log_uniform(rng, 5, 80)).sigmoid())
        if rng.random() < 0.6:  # the clean camera's own lens is often soft
            scene = scene.lerp(F.avg_pool2d(scene, 3, 1, 1, count_include_pad=False), min(1, rng.uniform(0, 1.5)))
        light = scene ** (2.2 if space == "srgb" else rng.uniform(1.2, 2.2))
        most = max(1.0, 0.95 / (float(light.amax()) + 1e-3))
        light = light * min(most, rng.uniform(0.08, 0.3) / (float(light.mean()) + 1e-3)) + rng.uniform(0, 0.03)
        return convert(light.clamp(max=1), "linear", space)

    @torch.no_grad()
    def __getitem__(self, index: int) -> Tensor:
        rng = np.random.default_rng(index)
        self.model.camera, true = random_camera(SIZE, rng)
        simulation, processed = Simulation(true), true.info.input_space == "srgb"
        simulation.lamps, simulation.exposure = 0.85 if processed else 0.25, 0.3
        simulation.jpeg, simulation.binned = 0.14, 0.06
        degraded, clean = simulation.pair(index, self._scene(true.info.input_space, rng))
        frame = torch.cat([self.model.prepare(deblocked(self.model, degraded[None]))[0], clean]).half()
        if not frame.isfinite().all():
            print(f"Frame {index} is not finite.", flush=True)
            return self[index + (1 << 30)]
        return frame.permute(1, 2, 0).contiguous()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--minutes", type=float, default=6.0)
    parser.add_argument("--batch", type=int, default=12)
    parser.add_argument("--start", help="a model whose weights to go on from")
    options = parser.parse_args()
    udctoolbox.tune_process()
    torch.set_num_threads(1)
    workers = max(1, len(os.sched_getaffinity(0)) - 1)
    frames = iter(DataLoader(RandomFrames(options.photos), None, sampler=range(1 << 30), num_workers=workers))

    device, model, rng = pick_device(None), new_model(), np.random.default_rng(0)
    torch.backends.cudnn.benchmark = True
    if options.start:
        model.load_state_dict(udctoolbox.load(options.start).network_state(), strict=False)
    task = move(
        WholeFrame(model=model, losses=dict(mse=dict(type="LogMSE", floor=0.05)), crop_mean=1.0), device
    ).train()
    optimizer, first = ConvMuon(model.parameters(), weight_decay=0.04), next(frames)
    pool = first.to(device).repeat(POOL * options.batch, 1, 1, 1)

    def passes(batch: Batch) -> Losses:
        whole = (batch.degraded.float(), batch.clean.float())
        overview = Batch(
            *(shrink(part, model.overview_cell) for part in whole), exact=whole[0].new_ones(options.batch, 1, 1, 1)
        )
        with torch.autocast(device.type, torch.bfloat16, enabled=computes_in_bf16(device)):
            losses = task.losses(Batch(*whole, overview=overview))
        torch.stack(list(losses.values())).sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 30.0)
        return {name: value.detach() for name, value in losses.items()}

    count, step, done = 1, 0, threading.Event()

    def supply() -> None:
        nonlocal count
        while not done.is_set():
            if count < 32 + step * options.batch / 4:
                frame = next(frames)
                pool[count % len(pool)].copy_(frame.pin_memory() if pool.is_cuda else frame, non_blocking=True)
                count += 1
            else:
                done.wait(0.005)

    def draw() -> Batch:
        chosen = torch.stack([pool[index] for index in rng.integers(min(count, len(pool)), size=options.batch)])
        chosen = chosen.flip([axis for axis in (1, 2) if rng.random() < 0.5]).permute(0, 3, 1, 2)
        return Batch(chosen[:, :-3], chosen[:, -3:])

    run = graphed(passes, draw(), model) if device.type == "cuda" else passes
    (supplier := threading.Thread(target=supply, daemon=True)).start()
    started, recent = time.monotonic(), []
    while (progress := (time.monotonic() - started) / (60 * options.minutes)) < 1:
        step += 1
        # A short warm-up, a plateau and a linear decay.
        optimizer.param_groups[0]["lr"] = 6e-4 * options.batch**0.5 * min(1.0, 20 * progress, (1.005 - progress) / 0.7)
        recent.append(run(draw())["mse"])
        optimizer.step()
        optimizer.zero_grad()
        if step % 500 == 0:
            print(f"Step {step}, {count} frames: loss {torch.stack(recent[-500:]).mean():.2f} dB", flush=True)
    done.set()
    supplier.join()
    model.info = ModelInfo(licence="Apache-2.0", description="The weights that adapt starts from.")
    udctoolbox.save(model, options.out, half=True)


if __name__ == "__main__":
    main()

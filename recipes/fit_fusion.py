"""Fit the gate that fusion ships with.

python recipes/fit_fusion.py cockatoo.mp4 car-detection.mp4 bigbuckbunny.mp4 [--work-dir DIR]

Simulated shots are fused with the gate so far. At each place, the squared error and the flicker of the result are then
quadratic in the history's share, so a table of features and coefficients is all that the next fit needs. As for a
Kalman filter, each frame is made as good as it can be, without regard to the later ones.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors.torch import save_file
from torch import Tensor

import udctoolbox
from udctoolbox.generators.filming import film
from udctoolbox.inference.fusion import COARSEST, GATE, Fusion, gate, local_products, opponent_colours
from udctoolbox.inference.geometry import restore_view
from udctoolbox.inference.images import ready
from udctoolbox.inference.runtime import Runtime
from udctoolbox.io.images import to_tensor
from udctoolbox.io.video import Clip, Storage
from udctoolbox.io.video_writing import writing_clip
from udctoolbox.layers.flow import Flow, warp
from udctoolbox.layers.grids import size_of
from udctoolbox.layers.pyramids import halve, local_mean, recolour, rescale, split

# The clip, first frame, length, model and CRF of each shot. None overlaps a shot of benchmarks/video.py.
SHOTS = [
    (0, 8, 16, "lite-poled", None),
    (2, 40, 12, "lite-poled", None),
    (0, 228, 16, "lite-poled", None),
    (1, 196, 16, "lite-poled", None),
    (0, 8, 10, "lite-poled", 20),
    (1, 196, 10, "phone-poled", 20),
    (0, 228, 8, "phone-toled", None),
    (1, 20, 12, "lite-poled", None),
]
ROUNDS, STEPS, BATCH, PLACES, HIDDEN = 4, 1500, 2048, 600, 16
FLICKER = 0.35  # the weight of the flicker's relative change, against that of the squared error

Shot = list[dict[str, Tensor]]
"""Each frame's ``degraded``, ``restored`` and ``clean`` at half resolution, and the squared error that this hides."""


def simulate(clip: Clip, start: int, count: int, name: str, crf: int | None) -> Shot:
    camera, model, shot = udctoolbox.load("camera-" + name.split("-")[1]), ready(name), []
    pairs = film(camera, islice(clip, start, start + count), clip.path, start + 100, camera.frame_size)
    frames, clean = zip(*pairs, strict=True)
    with TemporaryDirectory() as folder:
        if crf:
            with writing_clip(path := Path(folder, "a.mp4"), clip, crf, storage=Storage(), preset="medium") as append:
                for index, frame in enumerate(frames):
                    append(replace(frame, time=index / clip.rate))
        for frame, truth in zip(Clip(path) if crf else frames, clean, strict=True):
            degraded, scene = (to_tensor(half.pixels)[None] for half in (frame, truth))
            restored = restore_view(model, degraded, Runtime(), None, "video")
            hidden = (restored - scene).square().mean() - halve(restored - scene).square().mean()
            shot.append(dict(degraded=halve(degraded), restored=halve(restored), clean=halve(scene), hidden=hidden))
    return shot


def eventful(shots: list[Shot], count: int) -> Iterator[Shot]:
    """Small clips with cuts, fades, occlusions and pauses, whose restorer leaves white noise, or none to speak of."""

    def draw(below: int) -> int:
        return int(torch.randint(below, ()))

    def scene(length: int) -> Tensor:
        shot, halvings = shots[draw(4)], draw(3)
        start, step = draw(len(shot) - length + 1), draw(4) > 0
        frames = torch.cat([halve(shot[start + step * n]["clean"], halvings) for n in range(length)])
        top, left = (draw(side - wanted + 1) for side, wanted in zip(size_of(frames), (128, 192), strict=True))
        return frames[..., top : top + 128, left : left + 192].contiguous()

    for index in range(count):
        clean, other = scene(8), scene(3)
        if index % 3 == 0:
            clean[5:] = other
        elif index % 3 == 1:
            clean[5:] *= 0.7 + 0.4 * torch.rand(())
        else:
            for n, left in enumerate(torch.randint(130, (3,)).tolist()):
                clean[5 + n, :, 30:90, left : left + 60] = other[n, :, :60, :60]
        noisy = (clean + 0.002 * 25 ** torch.rand(()) * torch.randn_like(clean)).split(1)
        yield [
            dict(degraded=halve(full) / 4, restored=halve(full), full=full, clean=truth, hidden=torch.zeros(()))
            for full, truth in zip(noisy, clean.split(1), strict=True)
        ]


class Recorder(Fusion):
    """Fuses with the given weights, and notes a few places of each band."""

    sharpening = 0.0  # nothing is enlarged here

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.weights, self.rows, self.importance = weights, [], 1.0

    def run(self, shot: Shot) -> tuple[Tensor, float]:
        """The gain of each frame in dB, and the ratio of the flicker to that of single frames."""
        basis, gains, flicker, before = opponent_colours(3), [], torch.zeros(2), None
        for frame, (motion, followed) in zip(shot, true_motion(shot), strict=True):
            error, finest = frame.get("full", frame["restored"]) - frame["clean"], int("full" not in frame)
            self.squared = error.square().mean() + frame["hidden"]
            self.wanted = dict(enumerate(split(recolour(-basis, error), COARSEST - finest), finest))
            self.steady = None
            if before:
                unsteady, carried = (warp(earlier, motion) - error for earlier in before)
                shaky = (unsteady.abs_() * followed).mean()
                # A squared change, over the local deviation, stands in for the absolute one.
                deviation = local_mean(halve(carried.square().mean(1, keepdim=True), 2)).sqrt() + 0.3 * shaky
                weight = FLICKER * halve(followed.float(), 3) / (2 * deviation * shaky)
                self.steady = weight, dict(enumerate(split(recolour(basis, carried), COARSEST - finest), finest))
            correction = self.correction(frame["degraded"], frame["restored"], frame.get("full"))
            fused = error if correction is None else error + correction
            gains.append(10 * (self.squared / (fused.square().mean() + frame["hidden"])).log10())
            if before:
                flicker += torch.stack([((warp(before[1], motion) - fused).abs_() * followed).mean(), shaky])
            before = error, fused
        return torch.stack(gains), float(flicker[0] / flicker[1])

    def shares(self, level: int, change: Tensor, maps: Tensor, overall: Tensor, variance: Tensor) -> Tensor:
        energy = local_products(change, change, level)
        square, linear = energy / self.squared, local_products(change, self.wanted[level], level) / self.squared
        if self.steady:
            weight = rescale(self.steady[0], size_of(energy))
            square, linear = (
                square + weight * energy,
                linear + weight * local_products(change, self.steady[1][level], level),
            )
        columns = torch.cat([maps, square / (1 + variance).square(), linear / (1 + variance)], 1)[0].flatten(1)
        chosen = columns[:, torch.randperm(columns.shape[1])[: int(PLACES * self.importance)]]
        chosen[-4:] *= self.importance / chosen.shape[1]
        self.rows.append(torch.cat([overall[:, None].expand(-1, chosen.shape[1]), chosen]))
        return gate(self.weights, maps[0].flatten(1), overall[:, None]).view_as(variance) / (1 + variance)


def true_motion(shot: Shot) -> Iterator[tuple[Tensor, Tensor]]:
    """The clean clip's flow, and the pixels that it follows. They are kept in the frames."""
    flow = Flow(careful=True)
    for before, frame in zip(shot[:1] + shot, shot, strict=False):
        if "followed" not in frame:
            frame["motion"] = motion = flow(frame["clean"])
            moved = before["clean"] if motion is None else warp(before["clean"], motion)
            frame["followed"] = (moved - frame["clean"]).abs().mean(1, keepdim=True) < 0.04
        yield frame["motion"], frame["followed"]


def fit(weights: dict[str, Tensor], table: Tensor) -> None:
    """Minimise the sum of ``square x^2 - 2 linear x`` over the table's columns, where ``x`` is the gate's factor."""
    table, counts = table.T.contiguous(), [weights["overall"].shape[1], weights["maps"].shape[1], 2, 2]
    chance = table[:, -4:-2].sum(1).sqrt()  # drawing the places that matter more often steadies the gradient
    chance = chance + 0.1 * chance.mean()
    optimiser = torch.optim.AdamW([weight.requires_grad_() for weight in weights.values()], 0.01, weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=STEPS)
    for places in torch.multinomial(chance, STEPS * BATCH, replacement=True).view(STEPS, BATCH):
        overall, maps, square, linear = table.index_select(0, places).T.contiguous().split(counts)
        factor = gate(weights, maps, overall)
        optimiser.zero_grad()
        ((square * factor - 2 * linear) * factor / chance[places]).mean().backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        optimiser.step()
        schedule.step()
    for weight in weights.values():
        weight.requires_grad_(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", nargs=3)
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/fusion"), help="keeps the simulated shots")
    options, shots = parser.parse_args(), []
    options.work_dir.mkdir(parents=True, exist_ok=True)
    for index, (clip, *settings) in enumerate(SHOTS):
        if not (path := options.work_dir / f"{index}.pt").exists():
            torch.save(simulate(Clip(options.clips[clip]), *settings), path)
        shots.append(torch.load(path))

    torch.manual_seed(0)
    shapes = dict(overall=(HIDDEN, 5), maps=(HIDDEN, 10), second=(HIDDEN, HIDDEN), last=(2, HIDDEN))
    weights = {name: torch.randn(shape) / 5 for name, shape in shapes.items()}
    weights |= dict(first_bias=torch.zeros(HIDDEN, 1), second_bias=torch.zeros(HIDDEN, 1), last_bias=torch.zeros(2, 1))
    for number in range(ROUNDS):
        recorder = Recorder(weights)
        for index, shot in enumerate(shots):  # each follows a cut from the one before
            gains, flicker = recorder.run(shot if number else shot[:5])
            print(f"{number}.{index}: {gains.mean():.2f} dB, at worst {gains.min():.2f}; flicker {flicker:.2f}")
        recorder.importance, gains = 0.2, []
        for shot in eventful(shots, 60):
            recorder.reset()
            gains.append(recorder.run(shot)[0])
        print(f"small clips: {torch.cat(gains).mean():.2f} dB, at worst {torch.cat(gains).min():.2f}", flush=True)
        fit(weights, torch.cat(recorder.rows, 1))
    save_file(weights, GATE)


if __name__ == "__main__":
    main()

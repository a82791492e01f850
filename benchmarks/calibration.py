"""How long calibration takes, and how well its camera does on pairs that it has not seen.

python benchmarks/calibration.py time DATA         # wall time and peak memory of `udctool calibrate`
python benchmarks/calibration.py time 3000 4000 4  # the same for so many simulated pairs of that height and width
python benchmarks/calibration.py unseen DATA ...   # leave-one-out over the pairs of these folders
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import udctoolbox
from udctoolbox.calibration.camera import fit_pairs
from udctoolbox.data.layouts import find_pairs
from udctoolbox.layers.grids import shrink
from udctoolbox.restorers.wiener import Wiener


def udctool(*arguments: object) -> None:
    subprocess.run([Path(sys.executable).with_name("udctool"), *map(str, arguments)], check=True)


def timed(arguments: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        data, camera = Path(arguments[0]), Path(folder, "camera.safetensors")
        if len(arguments) == 3:
            data = Path(folder, "pairs")
            udctool("synthesize", "sgm_toled", "-o", data, "--size", *arguments[:2], "--count", arguments[2])
        start = time.perf_counter()
        udctool("calibrate", data, "-o", camera, "--device", "cpu")
        seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
        print(f"{seconds:.1f} s, at most {peak:.2f} GB, and a file of {camera.stat().st_size / 1e6:.2f} MB")
        model = udctoolbox.load(camera)
    frame, times = 0.5 * torch.rand(1, 3, *model.frame_size), []
    for _ in range(4):
        start = time.perf_counter()
        model.invert(frame, [0.4, 0.05])
        times.append(time.perf_counter() - start)
    print(f"Inverting a frame with two penalties: {min(times):.2f} s")


def unseen(folders: list[str]) -> None:
    pairs = [pair for folder in folders for pair in find_pairs(folder)]
    print("PSNR of the prediction, of Wiener's restoration, and of that on 16 px blocks")
    for pair in pairs:
        camera, _ = fit_pairs([other for other in pairs if other is not pair], device="cpu")
        degraded, clean = (half[None] for half in pair.tensors())
        error = Wiener(camera=camera).restore(degraded).clamp(0, 1) - clean
        errors = camera.optics.predict(clean).clamp(0, 1) - degraded, error, shrink(error, 16)
        print(pair.name, *(f"{-10 * one.square().mean().log10():.2f}" for one in errors))


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("time", "unseen"):
        sys.exit(__doc__)
    with torch.no_grad():
        (timed if sys.argv[1] == "time" else unseen)(sys.argv[2:])

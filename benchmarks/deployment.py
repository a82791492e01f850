"""A model's speed in PyTorch and as each kind of exported file, and what int8 costs.

    python benchmarks/deployment.py PAIRS MODEL... [--kinds .onnx .tflite]

The first pairs set the ranges of int8, and the last are scored and timed.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import tuned  # noqa: F401

# isort: split
from timing import race

import udctoolbox
from udctoolbox.data.layouts import find_pairs
from udctoolbox.inference.images import ready


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--kinds", nargs="+", default=[".onnx", ".tflite"])
    options = parser.parse_args()
    frame = list(find_pairs(options.pairs))[-1].tensors()[0]
    size = frame.shape[1], frame.shape[2]
    for model in options.models:
        restorers = {"PyTorch": ready(model)}
        with TemporaryDirectory() as folder:
            for kind in options.kinds:
                for name, extra in {"float": {}, "int8": dict(int8=True, data=options.pairs)}.items():
                    started = time.perf_counter()
                    done = udctoolbox.export(model, Path(folder, name + kind), size=size, **extra)
                    taken, megabytes = time.perf_counter() - started, done.path.stat().st_size / 1e6
                    lost = f", loses {done.int8.float_psnr - done.int8.int8_psnr:.2f} dB" if done.int8 else ""
                    print(f"{done.path.name}: written in {taken:.1f} s, {megabytes:.1f} MB{lost}", flush=True)
                    restorers[done.path.name] = ready(done.path)
        race(model, {name: partial(udctoolbox.restore, each, frame) for name, each in restorers.items()}, rounds=7)


if __name__ == "__main__":
    main()

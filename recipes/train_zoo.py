"""Trains a model of the zoo, in two stages: without one pair, which it is then scored on, and with all pairs.

    python recipes/train_zoo.py KIND PAIRS PHOTOS OUT --without PAIR [--start MODEL] [--steps N]
    python recipes/train_zoo.py KIND PAIRS PHOTOS OUT --start OUT/KIND-CAMERA-without-PAIR.safetensors [--steps N]

PAIRS is one camera's folder of pairs, named Toled or Poled. Run `guided` first: the other kinds use it or its camera.
Each run writes OUT/KIND-CAMERA[-without-PAIR].safetensors, and beside it a .json with any held-out pair's scores.
Then `python recipes/write_index.py OUT` updates the package. The runs are sized for a CPU.
"""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import udctoolbox

LICENCE = "research use only (UDC 2020)"
STEPS = dict(guided=800, lite=2_500, phone=2_500, dwformer=500)
GUIDED = {"optimizer.lr": 5e-4, "simulate.refresh": 32, "simulate.pool": 10, "task.overview_rate": 0.04}
# On a CPU the teacher's pass would take most of a step, so the students learn from the pairs alone.
STUDENT = {"simulate.ratio": 0.9, "simulate.refresh": 60, "simulate.pool": 12, "task.adapters.output": None}
DWFORMER = {"simulate": dict(ratio=0.7, own_scenes=0.4, lamps=0.3, exposure=0.2, jpeg=0.1, pool=8, refresh=50)}


def with_camera(start: str, camera: Path, output: Path) -> Path:
    """The start's network with another camera. A network that has none is put behind that camera's inverse."""
    from udctoolbox.restorers.inverted import Inverted

    old, new = udctoolbox.load(start), udctoolbox.load(camera)
    if old.frame_size is None:
        return udctoolbox.save(Inverted(camera=new, network=old), output)
    model = type(old)(**(old.arguments | dict(camera=new)))
    model.load_state_dict({n: w for n, w in old.state_dict().items() if not n.startswith("camera.")}, strict=False)
    return udctoolbox.save(model, output)


def make(options: argparse.Namespace, suffix: str, work_dir: Path) -> Path:
    kind, start, exclude = options.kind, options.start, [options.without] * bool(options.without)
    output, guided, camera = (options.out / f"{name}-{suffix}.safetensors" for name in (kind, "guided", "camera"))
    shared: dict[str, Any] = dict(steps=options.steps, work_dir=work_dir / "run")
    overrides: dict[str, Any] = {}
    if kind == "guided":
        if start:
            sizes = {
                f"model.{key}": value for key, value in udctoolbox.load(start).arguments.items() if key != "camera"
            }
            overrides = sizes | {"task.start": start}
        shared |= dict(exclude=exclude, input_space="linear", licence=LICENCE, photos=options.photos)
        done = udctoolbox.adapt(options.pairs, output, overrides=GUIDED | overrides, **shared)
        udctoolbox.save(udctoolbox.load(done.camera), camera)
        return output
    udctoolbox.align(options.pairs, work_dir / "pairs", exclude=exclude)
    shared |= dict(data=work_dir / "pairs", val="none")
    overrides["simulate.photos"] = str(options.photos)
    if start:
        file = with_camera(start, camera, work_dir / "start.safetensors")
        overrides |= {"model": dict(load=str(file)), "optimizer.lr": 1e-3}
    if kind == "dwformer":
        run = udctoolbox.train("dwformer_quick", generator=camera, overrides=DWFORMER | overrides, **shared)
    else:
        config = "distill_lite" if kind == "lite" else "distill_phone_guided"
        run = udctoolbox.distill(config, guided, overrides=STUDENT | overrides, **shared)
    model = udctoolbox.load(run.model)
    model.info = replace(model.info, licence=LICENCE)
    return udctoolbox.save(model, output, half=True)


def describe(model: Path, options: argparse.Namespace) -> dict[str, Any]:
    """The run's size, any held-out pair's scores, and how well the camera predicts that pair's degraded frame."""
    from udctoolbox.camera.model import camera_in
    from udctoolbox.data.layouts import find_pairs
    from udctoolbox.metrics.fidelity import PSNR
    from udctoolbox.workflows.held_out import score_pair

    pairs = {pair.name: pair for pair in find_pairs(options.pairs)}
    facts: dict[str, Any] = {"steps": options.steps, "pairs": len(pairs) - bool(options.without)}
    if options.without:
        pair = pairs.pop(options.without)
        facts |= asdict(score_pair(model, pair, list(pairs.values()), options.out / "held_out" / model.stem, None))
        if camera := camera_in(udctoolbox.load(model)):
            degraded, clean = (half[None] for half in pair.tensors())
            facts["prediction"] = PSNR()(camera.optics.predict(clean).clamp(0, 1), degraded).item()
    return facts


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=STEPS)
    for name in ("pairs", "photos", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--without", help="the pair to hold out and score")
    parser.add_argument("--start", help="a model whose network gives the first weights")
    parser.add_argument("--steps", type=int)
    options = parser.parse_args(arguments)
    options.steps = options.steps or STEPS[options.kind]
    udctoolbox.tune_process()
    suffix = options.pairs.name.lower() + f"-without-{options.without}" * bool(options.without)
    with TemporaryDirectory() as work_dir:
        model = make(options, suffix, Path(work_dir))
    model.with_suffix(".json").write_text(text := json.dumps(describe(model, options), default=str))
    print(model.stem, text)


if __name__ == "__main__":
    main()

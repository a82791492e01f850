"""Gives `adapt` and four published networks the same pairs and the same CPU minutes, and prints their board.

    python recipes/baseline_board.py PAIRS OUT [--minutes 10] [--threads 2] [--only ENTRY]

PAIRS holds sRGB pairs in train/ and val/. The minutes are those of the clock, so run it on an idle machine. Each entry
writes OUT/ENTRY.safetensors and OUT/ENTRY.json, and is skipped if it has done so with the same pairs, minutes and
threads. `--only` makes one entry, again if need be. The table, in Markdown, has every entry that is finished.
"""

import argparse
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import udctoolbox

NETWORKS = ("DWFormer", "UCMNet", "BNUDC", "NAFNet")
ENTRIES = ("adapt", *NETWORKS)
FRAME = (1024, 2048)


def train(entry: str, pairs: Path, minutes: float, work_dir: Path) -> Path:
    """A network keeps its config's loss, and takes the learning rate and the schedule of its demo."""
    from udctoolbox.config import load_config, merge

    if entry == "adapt":  # its minutes also cover alignment, calibration and checks; a network's only its steps
        output = work_dir / "adapted.safetensors"
        options: dict[str, Any] = dict(hold_out=False, work_dir=work_dir / "run", device="cpu")
        return udctoolbox.adapt(pairs, output, minutes=minutes, **options).model
    config = load_config(f"{entry.lower()}_toled")
    config = merge(config, config.pop("demo")) | dict(steps=10**8, minutes=minutes, batch_size=4, crop_size=64)
    config["data"] = dict(train=str(pairs), val="none", space="srgb")
    del config["demo_data"], config["validations"]
    if entry != "DWFormer":
        del config["schedule"]["frozen_bn"]
    run = udctoolbox.train(config, work_dir=work_dir, device="cpu")
    if run.result is None:
        raise KeyboardInterrupt
    return run.model


def make(entry: str, options: argparse.Namespace) -> dict[str, Any]:
    """Train an entry and time it."""
    with TemporaryDirectory() as folder:
        started = time.process_time()
        model = udctoolbox.load(train(entry, options.pairs / "train", options.minutes, Path(folder)))
        cpu_minutes = (time.process_time() - started) / 60
        steps = json.loads(next(Path(folder).rglob("result.json")).read_bytes())["training"]["steps"]
    udctoolbox.save(model, options.out / f"{entry}.safetensors")
    if model.frame_size:  # it is tied to its camera's frames, so its network is timed behind a camera of this size
        model = model.registry.build(model.config() | dict(camera=udctoolbox.load("camera-toled"))).eval()
    cost = udctoolbox.measure(model, FRAME, "cpu")
    return dict(steps=steps, cpu_minutes=cpu_minutes, **vars(cost))


def table(facts: dict[str, dict[str, Any]], options: argparse.Namespace) -> str:
    from udctoolbox.evaluation.leaderboard.tables import remark

    results = {entry: options.out / f"{entry}.safetensors" for entry in facts}
    (board,) = udctoolbox.leaderboard(results, options.pairs / "val", lpips=False, device="cpu").boards
    header = ["Rank", "Entry", "PSNR", "SSIM", "Parameters", "Steps", "CPU minutes", "2048x1024 frame", "Note"]
    lines = [header, ["---"] * len(header)]
    for row in board.rows:
        cells = [str(row.rank or "-"), "`adapt`" if row.name == "adapt" else row.name]
        for score, digits in (("psnr", 2), ("ssim", 3)):
            bounds = ", ".join(f"{bound:.{digits}f}" for bound in row.intervals[score] or ())
            cells.append(f"{row.mean[score]:.{digits}f}" + f" [{bounds}]" * bool(bounds))
        if own := facts.get(row.name):
            cells += [f"{own['parameters'] / 1e6:.2f} M", f"{own['steps']:,}", f"{own['cpu_minutes']:.1f}"]
            cells.append(f"{own['latency_ms'] / 1e3:.3g} s in {own['precision']}")
        lines.append([*cells, *[""] * (len(header) - 1 - len(cells)), remark(board, row)])
    threads = f"{options.threads} thread{'s' * (options.threads > 1)}"
    caption = f"Each entry had {options.minutes:g} minutes on {threads}. The test set has {board.size()}."
    return "\n".join([caption, "", *(f"| {' | '.join(line)} |" for line in lines)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--minutes", type=float, default=10.0)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only", choices=ENTRIES)
    options = parser.parse_args()
    udctoolbox.tune_process()
    import cv2
    import torch

    torch.set_num_threads(options.threads)
    cv2.setNumThreads(options.threads)
    options.out.mkdir(parents=True, exist_ok=True)
    budget = dict(pairs=str(options.pairs.resolve()), minutes=options.minutes, threads=options.threads)
    facts = {}
    for entry in ENTRIES:
        record = options.out / f"{entry}.json"
        known = json.loads(record.read_bytes()) if record.exists() else None
        if known and known["budget"] != budget:
            parser.error(f"{record} was made with {known['budget']}. Give the same, or another folder.")
        if entry == options.only or not (known or options.only):
            record.write_text(json.dumps(known := make(entry, options) | dict(budget=budget), indent=2))
        if known:
            facts[entry] = known
    print(table(facts, options))


if __name__ == "__main__":
    main()

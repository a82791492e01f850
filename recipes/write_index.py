"""Copies the models that train_zoo.py made into the package, and writes their cards. Other cards stay.

python recipes/write_index.py OUT
"""

import hashlib
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from train_zoo import LICENCE

import udctoolbox
from udctoolbox.restorers.wiener import Wiener

ZOO = Path(udctoolbox.__file__).with_name("zoo")
DISPLAYS = {"toled": "T-OLED", "poled": "P-OLED"}
# Each kind's description, the run that makes it, and its column in that run's leave-one-out scores.
KINDS = {
    "guided": ("The best restorer for UDC 2020's {} camera", "guided", "restored"),
    "lite": ("guided-{1}, distilled into a narrow network", "lite", "restored"),
    "wiener": ("Wiener deconvolution of that camera, with no network", "guided", "Wiener"),
    "dwformer": ("DWFormer for the {} camera, briefly trained; any size", "dwformer", "restored"),
    "camera": ("The calibrated {} camera, to simulate pairs with", "guided", None),
}


def card(kind: str, display: str, folder: Path) -> dict[str, object]:
    description, run, method = KINDS[kind]
    source, target = folder / f"{kind}-{display}.safetensors", ZOO / "weights" / f"{kind}-{display}.safetensors"
    if kind == "wiener":
        camera = udctoolbox.load(folder / f"camera-{display}.safetensors")
        (wiener := Wiener(camera=camera)).info = replace(camera.info, description="")
        udctoolbox.save(wiener, source)
    shutil.copyfile(source, target)
    folds = [json.loads(path.read_text()) for path in folder.glob(f"{run}-{display}-without-*.json")]
    pairs = len(udctoolbox.load(folder / f"camera-{display}.safetensors").info.training_data)
    if len(folds) != pairs:
        raise SystemExit(f"{kind}-{display} needs a leave-one-out run for each of its {pairs} pairs.")
    if method:
        score, before = (fmean(fold["psnr"][column] for fold in folds) for column in (method, "input"))
        scores = {"leave-one-out PSNR": f"{score:.2f} dB (input {before:.2f})"}
    else:
        scores = {"leave-one-out PSNR of the predicted frame": f"{fmean(fold['prediction'] for fold in folds):.2f} dB"}
    simulated = ", and frames simulated from them" * (kind not in ("camera", "wiener"))
    return {
        "kind": "restorer" if method else "generator",
        "description": description.format(DISPLAYS[display], display),
        "source": f"weights/{target.name}",
        "sha256": hashlib.sha256(target.read_bytes()).hexdigest(),
        "licence": LICENCE,
        "training_data": f"{pairs} real pairs, research use only (UDC 2020; Zhou et al., CVPR 2021){simulated}",
        "recipe": f"python recipes/train_zoo.py {run} {display.title()} OUT",
        "scores": scores | {"method": "the same recipe without each pair in turn, scored on that pair"},
    }


def main() -> None:
    folder = Path(sys.argv[1])
    (ZOO / "weights").mkdir(exist_ok=True)
    made = [
        (k, d) for k, (_, run, _) in KINDS.items() for d in DISPLAYS if (folder / f"{run}-{d}.safetensors").exists()
    ]
    models = json.loads((ZOO / "index.json").read_text())["models"]
    models |= {f"{kind}-{display}": card(kind, display, folder) for kind, display in made}
    (ZOO / "index.json").write_text(json.dumps({"format": 1, "models": models}, indent=2) + "\n")


if __name__ == "__main__":
    main()

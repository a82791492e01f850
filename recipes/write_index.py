"""Copies the models that train_zoo.py made into the package, and writes their cards. Other cards stay.

python recipes/write_index.py OUT
"""

import hashlib
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from train_zoo import LICENCE

import udctoolbox
from udctoolbox.restorers.wiener import Wiener

ZOO = Path(udctoolbox.__file__).with_name("zoo")
DISPLAYS = {"toled": "T-OLED", "poled": "P-OLED"}
# Each kind's description, the run that makes it, and its column in that run's held-out scores.
KINDS = {
    "guided": ("The best restorer for UDC 2020's {} camera", "guided", "restored"),
    "lite": ("A fast restorer for the {} camera, for video", "lite", "restored"),
    "phone": ("A restorer for the {} camera that runs on a phone", "phone", "restored"),
    "wiener": ("Wiener deconvolution of that camera, with no network", "guided", "Wiener"),
    "dwformer": ("DWFormer behind the inverse of the {} camera, briefly trained", "dwformer", "restored"),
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
    pairs = json.loads((folder / f"{run}-{display}.json").read_text())["pairs"]
    fold = json.loads(next(folder.glob(f"{run}-{display}-without-*.json")).read_text())
    if method:
        scores = {"held-out PSNR": f"{fold['psnr'][method]:.2f} dB (input {fold['psnr']['input']:.2f})"}
    else:
        scores = {"held-out PSNR of the predicted frame": f"{fold['prediction']:.2f} dB"}
    simulated = ", and frames simulated from them and from open photos" * (kind not in ("camera", "wiener"))
    return {
        "kind": "restorer" if method else "generator",
        "description": description.format(DISPLAYS[display]),
        "source": f"weights/{target.name}",
        "sha256": hashlib.sha256(target.read_bytes()).hexdigest(),
        "licence": LICENCE,
        "training_data": f"{pairs} real pairs, research use only (UDC 2020; Zhou et al., CVPR 2021){simulated}",
        "recipe": f"python recipes/train_zoo.py {run} {display.title()} PHOTOS OUT",
        "scores": scores | {"method": f"on pair {fold['name']}, before the last stage of the recipe adds that pair"},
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

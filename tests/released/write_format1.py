"""How the files in format1/ were written. It is a record: it runs against commit 6367e4b, and must not be run again.

python write_format1.py FOLDER
"""

import os
import runpy
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import udctoolbox
from udctoolbox.registry import DEGRADATIONS, GENERATORS, RESTORERS

golden = runpy.run_path(str(Path(__file__).with_name("conftest.py")))["Golden"]
Path(sys.argv[1], "models").mkdir(parents=True)
os.chdir(sys.argv[1])
torch.manual_seed(0)
outputs = {}


def store(name, model):
    """Weights are disturbed, because many layers start at zero and would hide the rest."""
    for parameter in model.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    model.info = replace(model.info, licence="CC0", training_data=["0123456789abcdef"], description=name)
    outputs[name] = golden.output(udctoolbox.save(model, f"models/{name}.safetensors", half=True))


udctoolbox.synthesize("sgm_toled", output="pairs", count=3, size=(64, 96))
Path("pairs/synthesis.json").unlink()
camera = udctoolbox.calibrate("pairs").camera
store("camera", camera)
for name in RESTORERS.names():
    small = {"Guided": dict(camera=camera, widths=(8, 8), depths=(1, 1)), "Wiener": dict(camera=camera)}
    small |= {"PDCRN": dict(width=4), "ZhouUNet": dict(width=2)}
    store(name, RESTORERS.build({"type": name, **small.get(name, RESTORERS.get(name).example)}))
for name in ("sgm_poled", "sgm_flare"):
    generator = udctoolbox.load(name)
    stages = {**generator.stages, "blur": dict(type="PSFBlur", psf=dict(mask="pentile", size=15))}
    (smaller := GENERATORS.build(dict(type="Cascade", stages=stages))).info = generator.info
    store(name, smaller)
learned = ("LearnedBrightness", "LearnedBlur", "LearnedNoise", "EndToEndUNet")
stages = {name: {"type": name, **DEGRADATIONS.get(name).example} for name in learned}
stages["LearnedNoise"]["width"] = 4
store("learned", GENERATORS.build(dict(type="Cascade", stages=stages)))

config = dict(
    model=dict(type="DWFormer", width=4, depths=(1, 1, 1, 1, 1)),
    task=dict(type="Supervised", losses=dict(l1=dict(type="L1"))),
    optimizer=dict(type="Adam", lr=2e-3),
    simulate=dict(generator=dict(load="models/sgm_poled.safetensors"), pool=2, frame_size=(32, 32)),
    steps=8,
    batch_size=4,
    crop_size=16,
    ema_decay=0.9,
    precision="fp32",
    validations=2,
)
udctoolbox.train(config, data="pairs", work_dir="stopped", overrides=dict(stop_after=4))
outputs["resumed"] = golden.output(udctoolbox.train(config, data="pairs", work_dir="whole").model)
shutil.move("whole/result.json", "training_result.json")
tiny = {"model": dict(width=2, levels=1, blocks=1), "batch_size": 2, "crop_size": 16, "precision": "fp32"}
tiny |= {"optimizer.lr": 1e-2, "validations": 1, "steps": 8}
udctoolbox.train("resunet_toled", data="pairs", work_dir="stopped_baseline", overrides=tiny | dict(stop_after=4))
unbroken = udctoolbox.train("resunet_toled", data="pairs", overrides=tiny)
shutil.move(unbroken.model, "stopped_baseline_unbroken.safetensors")
for folder in ("whole", "work_dirs", *Path().glob("stopped*/logs"), *Path().glob("stopped*/cache")):
    shutil.rmtree(folder)
os.system(f"{sys.executable} -m udctoolbox.tools evaluate models/Wiener.safetensors --data pairs --json result.json")
np.savez_compressed("outputs.npz", **outputs)
zoo = [f"{kind}-{display}" for kind in ("guided", "lite", "wiener", "dwformer") for display in ("toled", "poled")]
np.savez_compressed("../zoo_outputs.npz", **{name: golden.zoo_output(name) for name in zoo})

"""How the models and the stopped run in format2/ were written. It is a record, and must not be run again.

python write_format2.py FOLDER
"""

import os
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import torch

import udctoolbox
from udctoolbox.restorers.whole_frame import WholeFrameGuided

here = Path(__file__).resolve().parent
golden = runpy.run_path(str(here / "conftest.py"))["Golden"]
shutil.copytree(here / "format1/pairs", Path(sys.argv[1], "pairs"))
os.chdir(sys.argv[1])
torch.manual_seed(0)
camera = udctoolbox.calibrate("pairs", input_space="srgb").camera
restorer = WholeFrameGuided(camera=camera, widths=(8, 8), depths=(1, 1), overview_widths=(8, 8))
for parameter in restorer.parameters():
    parameter.data += 0.02 * torch.randn_like(parameter)
models = dict(camera=camera, WholeFrameGuided=restorer)
outputs = {
    name: golden.output(udctoolbox.save(m, f"models/{name}.safetensors", half=True)) for name, m in models.items()
}

config = dict(
    model=dict(type="DWFormer", width=4, depths=(1, 1, 1, 1, 1)),
    task=dict(type="Supervised", losses=dict(l1=dict(type="L1"))),
    optimizer=dict(type="Adam", lr=2e-3),
    steps=8,
    batch_size=4,
    crop_size=16,
    ema_decay=0.9,
    precision="fp32",
)
udctoolbox.train(config, data="pairs", work_dir="stopped", overrides=dict(stop_after=4))
outputs["resumed"] = golden.output(udctoolbox.train(config, data="pairs", work_dir="whole").model)
for folder in ("whole", "pairs", "stopped/logs", "stopped/cache"):
    shutil.rmtree(folder)
Path("stopped/.udctool.lock").unlink(missing_ok=True)
np.savez_compressed("outputs.npz", **outputs)

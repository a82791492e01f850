"""UCMNet on the real T-OLED pairs."""

_base_ = ["../_base_/baseline.py", "../_base_/toled.py"]
model = dict(type="UCMNet")
task = dict(type="Uncertainty", losses=dict(psnr=dict(type="PSNR")))
demo = dict(steps=400, optimizer=dict(lr=1e-3))

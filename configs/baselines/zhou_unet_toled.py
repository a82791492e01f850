"""Zhou's U-Net on the real T-OLED pairs."""

_base_ = ["../_base_/baseline.py", "../_base_/toled.py"]
model = dict(type="ZhouUNet")
demo = dict(steps=600, optimizer=dict(lr=1e-3))

"""DualResidualUNet on the real T-OLED pairs."""

_base_ = ["../_base_/baseline.py", "../_base_/toled.py"]
model = dict(type="DualResidualUNet")
demo = dict(steps=80, crop_size=32)

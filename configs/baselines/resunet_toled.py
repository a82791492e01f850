"""ResUNet on the real T-OLED pairs."""

_base_ = ["../_base_/baseline.py", "../_base_/toled.py"]
model = dict(type="ResUNet")
demo = dict(steps=300, crop_size=32)

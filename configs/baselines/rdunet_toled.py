"""RDUNet on the real T-OLED pairs."""

_base_ = ["../_base_/baseline.py", "../_base_/toled.py"]
model = dict(type="RDUNet")
demo = dict(steps=400, crop_size=32)

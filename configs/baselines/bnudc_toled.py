"""BNUDC on the real T-OLED pairs."""

_base_ = ["../_base_/baseline.py", "../_base_/toled.py"]
model = dict(type="BNUDC")
demo = dict(steps=500, crop_size=32, optimizer=dict(lr=1e-3))

"""PDCRN on the real T-OLED pairs."""

_base_ = ["../_base_/baseline.py", "../_base_/toled.py"]
model = dict(type="PDCRN")
demo = dict(steps=3000, optimizer=dict(lr=2e-3))

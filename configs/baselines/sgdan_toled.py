"""SGDAN on the real T-OLED pairs."""

_base_ = ["../_base_/baseline.py", "../_base_/toled.py"]
model = dict(type="SGDAN")
demo = dict(steps=600)

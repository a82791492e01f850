"""FSI on the real T-OLED pairs."""

_base_ = ["../_base_/baseline.py", "../_base_/toled.py"]
model = dict(type="FSI")
demo = dict(steps=400, optimizer=dict(lr=1e-3))

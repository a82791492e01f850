"""NAFNet on the real T-OLED pairs."""

_base_ = ["../_base_/baseline.py", "../_base_/toled.py"]
model = dict(type="NAFNet")
demo = dict(steps=250, optimizer=dict(lr=1e-3))

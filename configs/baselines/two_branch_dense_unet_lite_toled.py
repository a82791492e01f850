"""TwoBranchDenseUNetLite on the real T-OLED pairs."""

_base_ = ["../_base_/baseline.py", "../_base_/toled.py"]
model = dict(type="TwoBranchDenseUNetLite")
demo = dict(steps=1500, optimizer=dict(lr=2e-3))

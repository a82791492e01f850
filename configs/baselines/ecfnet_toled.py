"""ECFNet on the real T-OLED pairs."""

_base_ = ["../_base_/baseline.py", "../_base_/toled.py"]
model = dict(type="ECFNet")
task = dict(type="MultiScale", losses=dict(l1=dict(type="L1")))
demo = dict(steps=300, crop_size=32)

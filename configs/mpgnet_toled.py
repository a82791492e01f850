"""MPGNet on the real T-OLED pairs, as in the paper. It needs a trained restorer: --restorer MODEL."""

_base_ = ["_base_/mpgnet.py", "_base_/toled.py"]
model = dict(stages=dict(light=dict(initial_gain=0.98)))  # the display passes nearly all light

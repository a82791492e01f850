"""MPGNet on the real P-OLED pairs, as in the paper. It needs a trained restorer: --restorer MODEL."""

_base_ = ["_base_/mpgnet.py", "_base_/poled.py"]

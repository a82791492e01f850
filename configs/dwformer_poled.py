"""DWFormer on the real P-OLED pairs, as in the paper."""

_base_ = ["_base_/dwformer.py", "_base_/poled.py"]

"""DWFormer on the real T-OLED pairs, as in the paper."""

_base_ = ["_base_/dwformer.py", "_base_/toled.py"]

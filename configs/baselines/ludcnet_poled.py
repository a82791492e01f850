"""LUDCNet on the real P-OLED pairs."""

_base_ = ["ludcnet_toled.py", "../_base_/poled.py"]

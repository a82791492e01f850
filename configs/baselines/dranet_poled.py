"""DRANet on the real P-OLED pairs."""

_base_ = ["dranet_toled.py", "../_base_/poled.py"]

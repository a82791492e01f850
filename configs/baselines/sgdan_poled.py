"""SGDAN on the real P-OLED pairs."""

_base_ = ["sgdan_toled.py", "../_base_/poled.py"]

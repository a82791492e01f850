"""BNUDC on the real P-OLED pairs."""

_base_ = ["bnudc_toled.py", "../_base_/poled.py"]

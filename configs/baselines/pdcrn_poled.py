"""PDCRN on the real P-OLED pairs."""

_base_ = ["pdcrn_toled.py", "../_base_/poled.py"]

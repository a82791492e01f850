"""FSI on the real P-OLED pairs."""

_base_ = ["fsi_toled.py", "../_base_/poled.py"]

"""ResUNet on the real P-OLED pairs."""

_base_ = ["resunet_toled.py", "../_base_/poled.py"]

"""RDUNet on the real P-OLED pairs."""

_base_ = ["rdunet_toled.py", "../_base_/poled.py"]

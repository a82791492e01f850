"""NAFNet on the real P-OLED pairs."""

_base_ = ["nafnet_toled.py", "../_base_/poled.py"]

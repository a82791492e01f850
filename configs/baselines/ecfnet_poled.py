"""ECFNet on the real P-OLED pairs."""

_base_ = ["ecfnet_toled.py", "../_base_/poled.py"]

"""UCMNet on the real P-OLED pairs."""

_base_ = ["ucmnet_toled.py", "../_base_/poled.py"]

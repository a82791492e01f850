"""Zhou's U-Net on the real P-OLED pairs."""

_base_ = ["zhou_unet_toled.py", "../_base_/poled.py"]

"""DualResidualUNet on the real P-OLED pairs."""

_base_ = ["dual_residual_unet_toled.py", "../_base_/poled.py"]

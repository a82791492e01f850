"""TwoBranchDenseUNet on the real P-OLED pairs."""

_base_ = ["two_branch_dense_unet_toled.py", "../_base_/poled.py"]

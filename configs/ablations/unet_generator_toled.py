"""Table 1: one U-Net in place of MPGNet's three modules, T-OLED."""

_base_ = "../mpgnet_toled.py"
model = dict(stages=dict(_delete_=True, unet=dict(type="EndToEndUNet")))

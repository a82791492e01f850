"""Table 1: one U-Net in place of MPGNet's three modules, P-OLED."""

_base_ = "../mpgnet_poled.py"
model = dict(stages=dict(_delete_=True, unet=dict(type="EndToEndUNet")))

"""Table 4, "DWB -> Swin", T-OLED."""

_base_ = "../dwformer_toled.py"
model = dict(mixer="swin", attention=None)

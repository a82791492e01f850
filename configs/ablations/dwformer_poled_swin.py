"""Table 4, "DWB -> Swin", P-OLED."""

_base_ = "../dwformer_poled.py"
model = dict(mixer="swin", attention=None)

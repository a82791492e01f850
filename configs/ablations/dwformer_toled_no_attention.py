"""Table 4, "ACA -> None", T-OLED."""

_base_ = "../dwformer_toled.py"
model = dict(attention=None)

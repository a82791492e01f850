"""Table 4, "ACA -> None", P-OLED."""

_base_ = "../dwformer_poled.py"
model = dict(attention=None)

"""Table 4, "BN -> LN", P-OLED."""

_base_ = "../dwformer_poled.py"
model = dict(norm="layer")

"""Table 4, "BN -> LN", T-OLED."""

_base_ = "../dwformer_toled.py"
model = dict(norm="layer")

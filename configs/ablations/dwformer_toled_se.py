"""Table 4, "ACA -> SE", T-OLED."""

_base_ = "../dwformer_toled.py"
model = dict(attention="se")

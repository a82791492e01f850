"""Table 4, "ACA -> SE", P-OLED."""

_base_ = "../dwformer_poled.py"
model = dict(attention="se")

"""Table 1, "MPGNet": DWFormer on generated pairs alone. It also scores Tables 3 and 5, P-OLED."""

_base_ = "../dwformer_poled_mpgnet.py"
simulate = dict(ratio=1.0)

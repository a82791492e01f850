"""Table 1, "SGM + Real", P-OLED."""

_base_ = "../dwformer_poled_mpgnet.py"
simulate = dict(generator=dict(load="sgm_poled"))

"""Table 1, "SGM + Real", T-OLED."""

_base_ = "../dwformer_toled_mpgnet.py"
simulate = dict(generator=dict(load="sgm_toled"))

"""Table 1, "SGM": DWFormer on the statistical generator's pairs alone, T-OLED."""

_base_ = "../dwformer_toled_mpgnet.py"
simulate = dict(generator=dict(load="sgm_toled"), ratio=1.0)

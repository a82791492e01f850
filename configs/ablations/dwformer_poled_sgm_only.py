"""Table 1, "SGM": DWFormer on the statistical generator's pairs alone, P-OLED."""

_base_ = "../dwformer_poled_mpgnet.py"
simulate = dict(generator=dict(load="sgm_poled"), ratio=1.0)

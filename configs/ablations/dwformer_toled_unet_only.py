"""Table 1, "U-Net": DWFormer on the pairs of unet_generator_toled alone, T-OLED."""

_base_ = "../dwformer_toled_mpgnet.py"
simulate = dict(generator=dict(demo=dict(base="unet_generator_toled")), ratio=1.0)

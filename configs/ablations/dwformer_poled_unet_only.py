"""Table 1, "U-Net": DWFormer on the pairs of unet_generator_poled alone, P-OLED."""

_base_ = "../dwformer_poled_mpgnet.py"
simulate = dict(generator=dict(demo=dict(base="unet_generator_poled")), ratio=1.0)

"""DWFormer's recipe for another network, so that a comparison is one of networks alone."""

_base_ = "dwformer.py"
clip_grad_norm = 1.0

demo = dict(optimizer=dict(lr=4e-4), validations=1)

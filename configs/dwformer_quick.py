"""DWFormer in a few CPU minutes, on a handful of pairs. Flips and turns would show it a camera that does not exist."""

_base_ = "dwformer_toled.py"
data = dict(display=None)
simulate = dict(refresh=100)  # with --generator: its steps are short, and crop little of a frame
optimizer = dict(lr=2e-3)
schedule = dict(warmup=0.05, frozen_bn=0.2)
clip_grad_norm = 1.0
steps = 800
batch_size = 4
crop_size = 64
flips = False
turns = False
validations = 1

"""Table 3, "MPGNet w/ SGM-Noise", T-OLED."""

from udctoolbox.configs._base_.cameras import TOLED

_base_ = "../mpgnet_toled.py"
model = dict(stages=dict(noise=TOLED["noise"]))

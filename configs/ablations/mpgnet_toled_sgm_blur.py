"""Table 3, "MPGNet w/ SGM-Blur", T-OLED."""

from udctoolbox.configs._base_.cameras import TOLED

_base_ = "../mpgnet_toled.py"
model = dict(stages=dict(blur=TOLED["blur"]))

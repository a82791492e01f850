"""Table 3, "MPGNet w/ SGM-Blur", P-OLED."""

from udctoolbox.configs._base_.cameras import POLED

_base_ = "../mpgnet_poled.py"
model = dict(stages=dict(blur=POLED["blur"]))

"""Table 3, "MPGNet w/ SGM-Light", T-OLED."""

from udctoolbox.configs._base_.cameras import TOLED

_base_ = "../mpgnet_toled.py"
model = dict(stages=dict(light=TOLED["light"]))

"""Table 5, "L_adv", T-OLED."""

_base_ = "../mpgnet_toled.py"
task = dict(restorer=None, supervised_weight=0.0)

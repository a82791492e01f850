"""Table 5, "L_adv + L_sup", T-OLED."""

_base_ = "../mpgnet_toled.py"
task = dict(supervised_weight=1.0)

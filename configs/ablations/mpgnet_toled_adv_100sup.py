"""Table 5, "L_adv + 100 L_sup", T-OLED."""

_base_ = "../mpgnet_toled.py"
task = dict(supervised_weight=100.0)

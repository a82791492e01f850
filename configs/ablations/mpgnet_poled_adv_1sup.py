"""Table 5, "L_adv + L_sup", P-OLED."""

_base_ = "../mpgnet_poled.py"
task = dict(supervised_weight=1.0)

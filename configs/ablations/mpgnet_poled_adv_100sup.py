"""Table 5, "L_adv + 100 L_sup", P-OLED."""

_base_ = "../mpgnet_poled.py"
task = dict(supervised_weight=100.0)

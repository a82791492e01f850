"""Table 5, "L_adv", P-OLED."""

_base_ = "../mpgnet_poled.py"
task = dict(restorer=None, supervised_weight=0.0)

"""Table 5, "L_sup", T-OLED."""

_base_ = "../mpgnet_toled.py"
task = dict(adversarial_weight=0.0, supervised_weight=1.0)

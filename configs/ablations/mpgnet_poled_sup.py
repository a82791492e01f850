"""Table 5, "L_sup", P-OLED."""

_base_ = "../mpgnet_poled.py"
task = dict(adversarial_weight=0.0, supervised_weight=1.0)

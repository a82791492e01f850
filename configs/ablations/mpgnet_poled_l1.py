"""Table 5, "L_1", P-OLED."""

_base_ = "../mpgnet_poled.py"
task = dict(restorer=None, adversarial_weight=0.0, supervised_weight=1.0)

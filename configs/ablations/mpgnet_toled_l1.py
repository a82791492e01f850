"""Table 5, "L_1", T-OLED."""

_base_ = "../mpgnet_toled.py"
task = dict(restorer=None, adversarial_weight=0.0, supervised_weight=1.0)

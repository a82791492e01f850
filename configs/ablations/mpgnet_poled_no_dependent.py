"""Table 3, "MPGNet w/o n_d", P-OLED."""

_base_ = "../mpgnet_poled.py"
model = dict(stages=dict(noise=dict(dependent=False)))

"""Table 3, "MPGNet w/o n_q", T-OLED."""

_base_ = "../mpgnet_toled.py"
model = dict(stages=dict(noise=dict(quantisation=False)))

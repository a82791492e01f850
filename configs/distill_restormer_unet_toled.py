"""Restormer into a U-Net on the real T-OLED pairs, as in the paper: --teacher is a trained restormer_toled."""

_base_ = ["_base_/distillation.py", "_base_/toled.py"]

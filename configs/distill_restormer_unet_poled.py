"""Restormer into a U-Net on the real P-OLED pairs, as in the paper: --teacher is a trained restormer_poled."""

_base_ = ["_base_/distillation.py", "_base_/poled.py"]

"""Restormer on the real T-OLED pairs, as a teacher for distill_restormer_unet_toled."""

_base_ = ["_base_/restormer.py", "_base_/toled.py"]

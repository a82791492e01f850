"""Restormer on the real P-OLED pairs, as a teacher for distill_restormer_unet_poled."""

_base_ = ["_base_/restormer.py", "_base_/poled.py"]

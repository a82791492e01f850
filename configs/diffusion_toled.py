"""A diffusion U-Net fine-tuned on the real T-OLED pairs."""

_base_ = ["_base_/diffusion.py", "_base_/toled.py"]

"""A diffusion U-Net fine-tuned on the real P-OLED pairs."""

_base_ = ["_base_/diffusion.py", "_base_/poled.py"]

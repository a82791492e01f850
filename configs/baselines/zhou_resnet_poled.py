"""Zhou's ResNet on the real P-OLED pairs."""

_base_ = ["zhou_resnet_toled.py", "../_base_/poled.py"]

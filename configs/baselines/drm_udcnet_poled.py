"""DRM-UDCNet on the real P-OLED pairs."""

_base_ = ["drm_udcnet_toled.py", "../_base_/poled.py"]

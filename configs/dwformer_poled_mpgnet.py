"""DWFormer on real P-OLED pairs and MPGNet's (Table 1, "MPGNet + Real"): --generator MODEL, and --photos for DIV2K."""

_base_ = ["dwformer_poled.py", "_base_/generated.py"]

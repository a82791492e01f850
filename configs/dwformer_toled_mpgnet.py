"""DWFormer on real T-OLED pairs and MPGNet's (Table 1, "MPGNet + Real"): --generator MODEL, and --photos for DIV2K."""

_base_ = ["dwformer_toled.py", "_base_/generated.py"]

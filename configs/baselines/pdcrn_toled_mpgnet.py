"""PDCRN on real T-OLED pairs and MPGNet's (Table 2): --generator MODEL, and --photos for DIV2K."""

_base_ = ["pdcrn_toled.py", "../_base_/generated.py"]

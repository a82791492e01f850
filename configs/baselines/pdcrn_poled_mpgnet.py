"""PDCRN on real P-OLED pairs and MPGNet's (Table 2): --generator MODEL, and --photos for DIV2K."""

_base_ = ["pdcrn_poled.py", "../_base_/generated.py"]

"""RDUNet on real T-OLED pairs and MPGNet's (Table 2): --generator MODEL, and --photos for DIV2K."""

_base_ = ["rdunet_toled.py", "../_base_/generated.py"]
demo = dict(steps=100)

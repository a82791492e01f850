"""DWFormer on SYNTH's HDR pairs, tone-mapped. `--set data.display=None` trains on all nine PSFs, not on one."""

_base_ = "_base_/dwformer.py"
data = dict(
    train="data/synthetic_data",
    display="ZTE_new_5",
    encoding="hdr",
    source="SYNTH comes with DISCNet (Feng et al., CVPR 2021).",
)
demo_data = dict(camera=dict(load="synth"))

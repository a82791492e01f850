"""DWFormer on the MIPI 2022 challenge's HDR pairs, tone-mapped."""

_base_ = "dwformer_synth.py"
data = dict(train="data/mipi2022", display=None, source="The pairs are those of MIPI 2022's UDC track (ECCV 2022).")

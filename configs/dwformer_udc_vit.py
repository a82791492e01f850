"""DWFormer on the frames of UDC-VIT's clips, one at a time."""

_base_ = "_base_/dwformer.py"
data = dict(train="data/udc_vit", encoding="8bit", source="It needs the UDC-VIT dataset, as .npy frames.")
demo_data = dict(camera=dict(load="sgm_toled"))

"""DWFormer on UDC-SIT's four Bayer planes. Flips and turns would swap the planes' places, so there are none."""

_base_ = "_base_/dwformer.py"
model = dict(channels=4)
data = dict(train="data/udc_sit", encoding="10bit", source="It needs the UDC-SIT dataset, as .npy files.")
flips = False
turns = False
demo_data = dict(camera=dict(load="sgm_toled"), bayer=True)

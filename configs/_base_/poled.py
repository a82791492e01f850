"""UDC 2020's P-OLED pairs, and the camera that stands in for them in a demo."""

_base_ = "udc2020.py"
data = dict(display="poled")
demo_data = dict(camera=dict(load="sgm_poled"))

"""A guided model into one for phones, as for the zoo's phone models: --teacher MODEL --data PAIRS."""

_base_ = "distill_lite.py"

model = dict(widths=(32, 32, 64))

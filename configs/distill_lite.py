"""A guided model into a fast one for video and computers: --teacher MODEL --data PAIRS.

The student takes its teacher's camera, and trains mostly on frames that this camera simulates.
"""

_base_ = "guided.py"

_CAMERA = dict(load="teacher.camera")
_LOSSES = dict(mse=dict(type="LogMSE"))

model = dict(type="MobileGuided", camera=_CAMERA, widths=(48, 48, 48))
simulate = dict(generator=_CAMERA, vivid=0.3)  # from random weights, a student shifts colours that it has not seen
task = dict(
    type="Distillation",
    teacher=dict(load=None, demo=dict(base="guided", steps=300)),
    losses=_LOSSES,
    adapters=dict(output=dict(type="OutputMatching", losses=_LOSSES)),
)
optimizer = dict(lr=3e-3)
steps = 10_000
flips = False

demo = dict(steps=500)

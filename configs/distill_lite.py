"""A guided model into a narrow one: --teacher MODEL --data PAIRS.

The student takes its teacher's camera, and trains mostly on frames that this camera simulates.
"""

_base_ = "guided.py"

_CAMERA = dict(load="teacher.camera")
_L1 = dict(l1=dict(type="L1"))

model = dict(camera=_CAMERA, widths=(16, 32, 48), depths=(1, 1, 2), overview_widths=(16, 24, 32), penalties=(0.15,))
simulate = dict(generator=_CAMERA)
task = dict(
    type="Distillation",
    teacher=dict(load=None, demo=dict(base="guided", steps=300)),
    losses=_L1,
    adapters=dict(output=dict(type="OutputMatching", losses=_L1)),
)
optimizer = dict(lr=3e-3)
steps = 6000

demo = dict(steps=500)

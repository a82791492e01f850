"""A guided model into a narrow one, as for the zoo's lite models: --teacher MODEL --data PAIRS.

The student takes its teacher's camera, inverts it once where the teacher does so twice, and trains mostly on frames
that this camera simulates.
"""

_base_ = "distill_phone.py"

model = dict(
    type="Guided", camera=dict(load="teacher.camera"), widths=(16, 32, 64), depths=(1, 2, 2), penalties=(0.15,)
)
simulate = dict(generator=dict(load="teacher.camera"), ratio=0.8, pool=32, refresh=20)
steps = 8000
validations = 4

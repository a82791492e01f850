"""The example's restorer and loss, on pairs from its generator and degradation: udctool train example_linear --demo"""

from udctoolbox.configs._base_.cameras import TOLED

_base_ = "dwformer_quick"

_FLICKERING = dict(type="Cascade", stages=dict(flicker=dict(type="Flicker"), **TOLED))

model = dict(type="LinearFilter")
task = dict(losses=dict(edges=dict(type="Edges", weight=0.5)))
simulate = dict(
    generator=dict(type="OneOf", cameras=dict(steady=dict(load="sgm_toled"), flickering=_FLICKERING)),
    frame_size=(256, 256),
)
precision = "fp32"
licence = "Apache-2.0"
demo = dict(steps=600, optimizer=dict(lr=3e-3))

"""DWFormer's recipe (Zhou, Song and Du 2022, Section 3.5)."""

model = dict(type="DWFormer")
task = dict(type="Supervised", losses=dict(l1=dict(type="L1")))
optimizer = dict(type="Adam", lr=1e-4, betas=(0.9, 0.999))
schedule = dict(final_lr=0.01, frozen_bn=0.067)
steps = 200_000
batch_size = 64
crop_size = 256
flips = True
turns = True

demo = dict(
    steps=400,
    batch_size=4,
    crop_size=64,
    flips=False,
    turns=False,
    optimizer=dict(lr=2e-3),
    schedule=dict(warmup=0.05, frozen_bn=0.2),
    clip_grad_norm=1.0,
    validations=2,
)

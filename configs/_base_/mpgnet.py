"""MPGNet's recipe (Zhou, Song and Du 2022, Section 3.5)."""

model = dict(
    type="Cascade",
    stages=dict(light=dict(type="LearnedBrightness"), blur=dict(type="LearnedBlur"), noise=dict(type="LearnedNoise")),
)
task = dict(
    type="Adversarial",
    restorer=dict(load=None, demo=dict(base="dwformer_toled", model=dict(depths=(1, 1, 1, 1, 1)), steps=200)),
    discriminator=dict(type="UNetDiscriminator"),
    discriminator_optimizer=dict(type="Adam", lr=1e-3, betas=(0.5, 0.999)),
    discriminator_steps=3,
    supervised_weight=10.0,
)
optimizer = dict(type="Adam", lr=1e-4, betas=(0.5, 0.999))
schedule = dict(final_lr=0.01)
steps = 60_000
batch_size = 8
crop_size = 256
flips = True

demo = dict(
    steps=160, batch_size=2, crop_size=48, flips=False, schedule=dict(warmup=0.05, frozen_bn=0.5), validations=2
)

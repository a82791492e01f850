"""Restormer into a U-Net (Masud and Ali 2023, Section 3.1): pooled features at seven points, and four losses."""

_LOSSES = dict(mse=dict(type="MSE"), perceptual=dict(type="Perceptual"))
_TAPS = [
    ("unet.encoder.0", "encoders.0"),
    ("unet.encoder.1", "encoders.1"),
    ("unet.encoder.2", "encoders.2"),
    ("unet.encoder.3", "bottleneck"),
    ("unet.decoder.0", "decoders.0"),
    ("unet.decoder.1", "decoders.1"),
    ("unet.decoder.2", "refinement"),
]
SMALL_TEACHER = dict(
    base="restormer_toled",
    model=dict(width=16, depths=(1, 1, 1, 1), refinement_depth=1),
    optimizer=dict(lr=3e-3),
    steps=400,
)

model = dict(type="StudentUNet")
task = dict(
    type="Distillation",
    teacher=dict(load=None, demo=SMALL_TEACHER),
    losses=_LOSSES,
    adapters=dict(
        output=dict(type="OutputMatching", losses=_LOSSES),
        features=dict(type="GlobalPooling", mode="add", taps=_TAPS),
    ),
)
optimizer = dict(type="Adam", lr=1e-3)
schedule = dict(warmup=0.02)
clip_grad_norm = 1.0
steps = 24_000  # the pixels of 200 epochs over 240 images of 256x512
batch_size = 4
crop_size = 256

# A demo downloads no VGG, and is too short for a U-Net to learn to copy its input.
demo = dict(
    model=dict(residual=True),
    task=dict(losses=dict(perceptual=None), adapters=dict(output=dict(losses=dict(perceptual=None)))),
    steps=400,
    crop_size=48,
    optimizer=dict(lr=5e-4),
    validations=2,
)

"""The physics-guided restorer, on a few real pairs and many that their calibrated camera simulates.

`udctool adapt` runs this. By hand, name the file from `udctool calibrate` as both `model.camera.load` and
`simulate.generator.load`. Pairs are never flipped or turned: that would show the network a camera that does not exist.
"""

model = dict(type="Guided", camera=dict(load=None))
simulate = dict(generator=dict(load=None), ratio=0.8, own_scenes=0.5, pool=48, refresh=100)
task = dict(type="Supervised", losses=dict(psnr=dict(type="PSNR")))
optimizer = dict(type="AdamW", lr=1e-3, betas=(0.9, 0.99), weight_decay=1e-2)
schedule = dict(warmup=0.03)
clip_grad_norm = 1.0
steps = 10_000
batch_size = 16
crop_size = 160
validations = 4

_CAMERA = dict(load="camera-toled")
demo_data = dict(camera=_CAMERA, pairs=2, val_pairs=1, frame_size=(1024, 2048))
demo = dict(
    model=dict(camera=_CAMERA),
    simulate=dict(generator=_CAMERA, pool=8),
    steps=800,
    batch_size=8,
    crop_size=64,
    validations=2,
)

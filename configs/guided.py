"""The physics-guided restorer, on a few real pairs and many that their calibrated camera simulates.

`udctool adapt` runs this, and fits the share of real pairs and the pool of simulated frames to the data. By hand, name
the file from `udctool calibrate` as both `model.camera.load` and `simulate.generator.load`.
"""

model = dict(type="WholeFrameGuided", camera=dict(load=None))
simulate = dict(generator=dict(load=None), ratio=0.8, own_scenes=0.5, pool=16, refresh=60)
simulate |= dict(lamps=0.6, exposure=0.3, jpeg=0.2, binned=0.1)
task = dict(type="WholeFrame", start="guided-start", overview_rate=0.02, losses=dict(mse=dict(type="LogMSE")))
optimizer = dict(type="ConvMuon", lr=1e-3, weight_decay=0.03)
schedule = dict(warmup=0.03)
clip_grad_norm = 30.0
steps = 10_000
batch_size = 8
crop_size = 128
flips = True
validations = 4

_CAMERA = dict(load="camera-toled")
demo_data = dict(camera=_CAMERA, pairs=2, val_pairs=1, frame_size=(1024, 2048))
demo = dict(model=dict(camera=_CAMERA), simulate=dict(generator=_CAMERA, pool=8), steps=600, validations=2)

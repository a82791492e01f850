model = {'type': 'DWFormer', 'width': 4, 'depths': [1, 1, 1, 1, 1]}
task = {'type': 'Supervised', 'losses': {'l1': {'type': 'L1'}}}
optimizer = {'type': 'Adam', 'lr': 0.002}
simulate = {'generator': {'load': '/tmp/format1/stopped/sources/simulate.generator.safetensors'},
            'pool': 2,
            'frame_size': [32, 32]}
steps = 8
batch_size = 4
crop_size = 16
ema_decay = 0.9
precision = 'fp32'
validations = 2
stop_after = 4
data = {'train': '/tmp/format1/pairs'}

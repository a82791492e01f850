model = {'type': 'ResUNet', 'width': 2, 'levels': 1, 'blocks': 1}
task = {'type': 'Supervised', 'losses': {'l1': {'type': 'L1'}}}
optimizer = {'type': 'Adam', 'lr': 0.01, 'betas': [0.9, 0.999]}
schedule = {'final_lr': 0.01, 'frozen_bn': 0.067}
steps = 8
batch_size = 2
crop_size = 16
flips = True
turns = True
demo = {'steps': 250,
        'batch_size': 4,
        'crop_size': 32,
        'flips': False,
        'turns': False,
        'optimizer': {'lr': 0.0004},
        'schedule': {'warmup': 0.05, 'frozen_bn': 0.2},
        'clip_grad_norm': 1.0,
        'validations': 1}
clip_grad_norm = 1.0
data = {'train': '/tmp/format1/pairs',
        'space': 'linear',
        'source': 'UDC 2020 is at https://yzhouas.github.io/projects/UDC/udc.html, for research use.',
        'display': 'toled'}
precision = 'fp32'
validations = 1
stop_after = 4

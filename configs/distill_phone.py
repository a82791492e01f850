"""Any restorer into a phone-sized U-Net: --teacher MODEL --data PAIRS. It taps outputs alone, so any teacher fits."""

from udctoolbox.configs._base_.distillation import SMALL_TEACHER

_base_ = "_base_/toled.py"
data = dict(display=None)

model = dict(type="PhoneUNet")
task = dict(
    type="Distillation",
    teacher=dict(load=None, demo=SMALL_TEACHER),
    losses=dict(l1=dict(type="L1")),
    adapters=dict(output=dict(type="OutputMatching", losses=dict(l1=dict(type="L1")))),
)
optimizer = dict(type="Adam", lr=2e-3)
schedule = dict(warmup=0.05)
clip_grad_norm = 1.0
steps = 50_000
batch_size = 16
crop_size = 192

demo = dict(steps=1000, batch_size=4, crop_size=64, validations=2)

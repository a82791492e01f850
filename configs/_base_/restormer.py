"""Restormer as the distillation paper's teacher: bias-free LayerNorm, trained on the same pairs as its student.

That paper gives no recipe for it. This is the Restormer paper's optimiser and length, at one crop size.
"""

model = dict(type="Restormer", bias_free=True)
task = dict(type="Supervised", losses=dict(l1=dict(type="L1")))
optimizer = dict(type="AdamW", lr=3e-4, weight_decay=1e-4)
schedule = dict(warmup=0.01, final_lr=0.003)
clip_grad_norm = 1.0
steps = 300_000
batch_size = 8
crop_size = 256

demo = dict(steps=200, batch_size=2, crop_size=48, optimizer=dict(lr=5e-4), schedule=dict(warmup=0.1), validations=1)

"""A light SwinIR on the T-OLED pairs, with DWFormer's recipe."""

_base_ = "dwformer_toled"
model = dict(
    type="Spandrel",
    architecture="SwinIR",
    options=dict(embed_dim=60, depths=(6, 6, 6, 6), num_heads=(6, 6, 6, 6), window_size=8, mlp_ratio=2.0),
)
batch_size = 16
crop_size = 128
demo = dict(steps=300, crop_size=32, optimizer=dict(lr=5e-4))

"""A U-Net of mmcv's bricks with global context blocks (Cao et al. 2019), on the T-OLED pairs with DWFormer's recipe."""

_base_ = "dwformer_toled"
model = dict(
    type="MMCVUNet",
    widths=(24, 48, 96),
    act_cfg=dict(type="LeakyReLU", negative_slope=0.1),
    plugins=[dict(type="ContextBlock", ratio=0.25, levels=(1, 2))],
)
batch_size = 16
demo = dict(optimizer=dict(lr=1e-3))

"""Fine-tuning the FFHQ diffusion U-Net (Masud and Ali 2023, Section 3.2). --pretrained names another."""

model = dict(type="Diffusion", sampler=dict(type="SingleStep"))
task = dict(
    type="DiffusionFineTuning",
    pretrained=dict(load="ffhq"),
    losses=dict(mse=dict(type="MSE")),
    intermediate=0.25,  # the paper has neither, and then only its single step works
    denoising=0.25,
    estimator_optimizer=dict(type="Adam", lr=2e-3),
)
optimizer = dict(type="Adam", lr=1e-4)
schedule = dict(warmup=0.02)
clip_grad_norm = 1.0
steps = 48_000  # the pixels of 100 epochs over 240 images of 256x512
batch_size = 1
crop_size = 256

# A demo downloads nothing: it trains a small U-Net from the start.
_SMALL_UNET = dict(
    type="UNet2DModel",
    block_out_channels=(32, 48),
    down_block_types=("DownBlock2D", "DownBlock2D"),
    up_block_types=("UpBlock2D", "UpBlock2D"),
    layers_per_block=1,
    norm_num_groups=4,
    add_attention=False,
)
demo = dict(
    model=dict(unet=_SMALL_UNET),
    task=dict(pretrained=None),
    optimizer=dict(lr=2e-3),
    steps=1000,
    batch_size=4,
    crop_size=32,
    validations=2,
)

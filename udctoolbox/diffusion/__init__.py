"""The parts of a diffusion restorer: the denoising U-Net, the noise estimator and the samplers."""

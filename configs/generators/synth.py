"""The recipe of the SYNTH benchmark (Feng et al., CVPR 2021): HDR in, pad, convolve, clip, no noise.

The benchmark's measured PSFs are not ours to ship, so this has a computed one. To make the benchmark's inputs, add
`--set generator.stages.blur.psf=ZTE_new_psf_5.npy`. As in its own script, the file's channels are not rescaled.
"""

_PSF = dict(mask="pentile", pitch_um=168.0, open_ratio=0.6, exposure=1 / 0.6, aperture_mm=2.0, far_light=False)

generator = dict(
    type="Cascade",
    stages=dict(
        blur=dict(type="PSFBlur", psf=_PSF, as_stored=True, border="zeros", margin_px=200),
        clip=dict(type="Clip", high=500.0),
    ),
)
info = dict(input_range=(0.0, 500.0), licence="Apache-2.0")

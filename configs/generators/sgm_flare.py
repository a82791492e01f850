"""A phone-like camera for ordinary sRGB photos: lamps flare, and the noise is demosaiced."""

_PSF = dict(mask="pentile", pitch_um=168.0, open_ratio=0.6, exposure=1 / 0.6, aperture_mm=2.0, far_light=False)

generator = dict(
    type="Cascade",
    stages=dict(
        linear=dict(type="SrgbToLinear"),
        highlights=dict(type="ExpandHighlights", peak=500.0),
        light=dict(type="ChannelGain", gain=(0.85, 0.85, 0.75)),
        shading=dict(type="Shading", corner_gain=0.8),
        blur=dict(type="PSFBlur", psf=_PSF),
        mosaic=dict(type="BayerMosaic"),
        noise=dict(type="ShotReadNoise", read_variance=1e-6, shot_gain=1e-4),
        clip=dict(type="Clip"),
        demosaic=dict(type="Demosaic"),
        srgb=dict(type="LinearToSrgb"),
        quantise=dict(type="Quantise", bits=8),
    ),
)
info = dict(input_space="srgb", licence="Apache-2.0")

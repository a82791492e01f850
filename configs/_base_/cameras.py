"""The statistical generator's stages (Zhou et al., CVPR 2021), for configs to import.

Gains and noise are those of the UDC 2020 captures. The optics are chosen so that the blur reaches about as far as it
does in them. For a model of one particular camera, use `udctool calibrate`.
"""

_LENS = dict(aperture_mm=3.3, focal_length_mm=6.0, pixel_um=3.1, far_light=False)
# The measured gains already include the display's transmission, so the exposure cancels that of the layout.
_STRIPES = dict(mask="stripes", pitch_um=315.0, open_ratio=0.21, exposure=1 / 0.21, size=65, **_LENS)
_PENTILE = dict(mask="pentile", pitch_um=63.0, open_ratio=0.15, exposure=1 / 0.15, size=193, **_LENS)
_SENSOR = dict(clip=dict(type="Clip"), quantise=dict(type="Quantise", bits=8))

TOLED = dict(
    light=dict(type="ChannelGain", gain=1.0),
    blur=dict(type="PSFBlur", psf=_STRIPES),
    noise=dict(type="ShotReadNoise", read_variance=5.5e-6, shot_gain=1.8e-4),
    **_SENSOR,
)
POLED = dict(
    light=dict(type="ChannelGain", gain=(0.51, 0.51, 0.29)),
    blur=dict(type="PSFBlur", psf=_PENTILE),
    noise=dict(type="ShotReadNoise", read_variance=1e-5, shot_gain=1.7e-4),
    **_SENSOR,
)

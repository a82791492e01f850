"""The statistical generator for the T-OLED display: gain, PSF and noise."""

from udctoolbox.configs._base_.cameras import TOLED

generator = dict(type="Cascade", stages=TOLED)
info = dict(licence="Apache-2.0")

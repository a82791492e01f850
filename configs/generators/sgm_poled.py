"""The statistical generator for the P-OLED display: gain, PSF and noise."""

from udctoolbox.configs._base_.cameras import POLED

generator = dict(type="Cascade", stages=POLED)
info = dict(licence="Apache-2.0")

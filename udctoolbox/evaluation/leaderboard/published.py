"""Scores that others published. They are quoted, and never ranked with measured ones."""

from typing import NamedTuple


class Quoted(NamedTuple):
    """One published figure. UDC 2020's SSIMs are in the challenge's convention."""

    dataset: str
    method: str
    split: str
    psnr: float
    ssim: float | None
    parameters: str
    source: str


_CHALLENGE = "the 2020 challenge's ranking"
_COPIED = "a third party's copy of the LPUDC and UCMNet papers' tables"
_DWFORMER = "Zhou, Song and Du 2022, Table 2"
_UDC2020 = (  # method, split, T-OLED, P-OLED, parameters, source
    ("Challenge winners (Baidu; PDCRN)", "test", (38.23, 0.9803), (32.99, 0.9578), "", _CHALLENGE),
    ("BNUDC", "test", (38.22, 0.9798), (33.39, 0.9610), "4.6 M", _COPIED),
    ("UDC-UNet", "test, inferred", (38.10, 0.9796), (33.12, 0.9592), "5.7 M", _COPIED),
    ("SGSFormer", "test, inferred", (38.42, 0.9806), (33.28, 0.9627), "9.3 M", _COPIED),
    ("LPUDC", "test, inferred", (38.62, 0.9805), (33.99, 0.9629), "4.0 M", _COPIED),
    ("UCMNet", "test", (38.37, 0.9802), (33.81, 0.9625), "3.2 M", _COPIED),
    ("Zhou's ResNet", "not stated", (36.26, 0.970), (27.42, 0.918), "1.37 M", _DWFORMER),
    ("Zhou's U-Net", "not stated", (36.71, 0.971), (29.45, 0.934), "8.94 M", _DWFORMER),
    ("SGDAN", "not stated", (36.81, 0.971), (30.89, 0.947), "21.1 M", _DWFORMER),
    ("ResUNet", "not stated", (37.95, 0.979), (30.62, 0.945), "16.50 M", _DWFORMER),
    ("DRANet", "not stated", (38.84, 0.983), (31.86, 0.949), "79.01 M", _DWFORMER),
    ("PDCRN", "not stated", (37.83, 0.978), (32.99, 0.958), "3.65 M", _DWFORMER),
    ("RDUNet", "not stated", (38.22, 0.980), (30.12, 0.941), "47.93 M", _DWFORMER),
    ("DWFormer", "not stated", (38.96, 0.984), (33.21, 0.960), "1.21 M", _DWFORMER),
    ("PDCRN with MPGNet's data", "not stated", (38.75, 0.982), (34.02, 0.962), "3.65 M", _DWFORMER),
    ("RDUNet with MPGNet's data", "not stated", (39.05, 0.984), (32.45, 0.952), "47.93 M", _DWFORMER),
    ("DWFormer with MPGNet's data", "not stated", (39.55, 0.986), (34.22, 0.964), "1.21 M", _DWFORMER),
)
PUBLISHED = {
    "toled": [Quoted("T-OLED", method, split, *scores, *rest) for method, split, scores, _, *rest in _UDC2020],
    "poled": [Quoted("P-OLED", method, split, *scores, *rest) for method, split, _, scores, *rest in _UDC2020],
    "synth": [
        Quoted("SYNTH", "BNUDC", "test", 45.56, None, "4.6 M", _COPIED),
        Quoted("SYNTH", "UCMNet", "test", 46.71, None, "3.2 M", _COPIED),
    ],
}

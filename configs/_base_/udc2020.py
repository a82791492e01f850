"""The UDC 2020 challenge's pairs, unpacked into data/udc2020."""

data = dict(
    train="data/udc2020",
    space="linear",
    source="UDC 2020 is at https://yzhouas.github.io/projects/UDC/udc.html, for research use.",
)

"""An example plugin. Importing it, which udctoolbox does through its entry point, registers everything."""

from pathlib import Path

from udctool_example import components as components
from udctoolbox.config import add_configs
from udctoolbox.zoo.index import add_index

add_configs(Path(__file__).with_name("configs"))
add_index(Path(__file__).with_name("zoo.json"))

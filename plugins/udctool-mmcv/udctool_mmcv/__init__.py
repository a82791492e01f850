"""mmcv's layers as a restorer, and its transforms as degradation stages. mmcv is imported when one is built."""

from pathlib import Path

from udctool_mmcv import restorer as restorer
from udctool_mmcv import stages as stages
from udctoolbox.config import add_configs

add_configs(Path(__file__).with_name("configs"))

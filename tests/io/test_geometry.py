import numpy as np
import pytest
from PIL import Image, ImageOps

from udctoolbox import InputError
from udctoolbox.io.geometry import Geometry


@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientations_are_those_of_pillow_and_can_be_undone(orientation):
    stored = np.arange(6, dtype=np.uint8).reshape(2, 3)
    image = Image.fromarray(stored)
    image.getexif()[0x0112] = orientation
    geometry = Geometry.of_exif(orientation)
    assert np.array_equal(upright := geometry.from_sensor(stored), ImageOps.exif_transpose(image))
    assert np.array_equal(geometry.to_sensor(upright), stored)


@pytest.mark.parametrize("wrong", [dict(turn=45), dict(window=(0, 0, 0, 4)), dict(window=(-1, 0, 4, 4))])
def test_impossible_geometries_are_refused(wrong):
    with pytest.raises(InputError):
        Geometry(**wrong)

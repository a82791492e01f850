import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import udctoolbox
from udctoolbox import InputError
from udctoolbox.io.colour import convert
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import read_frame, write_frame

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(1, 1, 3), (7, 5), (337, 543, 3), (9, 8, 4), (9, 8, 2)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float64])
def test_arrays_keep_their_shape_type_and_values(identity_file, shape, dtype):
    image = (RNG.random(shape) * (1 if dtype is np.float64 else np.iinfo(dtype).max)).astype(dtype)[::-1]
    restored = udctoolbox.restore(identity_file, image)
    assert restored.dtype == dtype and np.allclose(restored, image, atol=1e-6)


def test_tensors_arrays_and_batches_agree_and_nothing_is_changed(model_file):
    model, batch = udctoolbox.load(model_file).train(), torch.rand(2, 3, 20, 30)
    before = batch.clone()
    restored = udctoolbox.restore(model, batch)
    torch.testing.assert_close(restored[1], udctoolbox.restore(model_file, batch[1]))
    assert np.allclose(restored[0].permute(1, 2, 0), udctoolbox.restore(model, batch[0].permute(1, 2, 0).numpy()))
    assert model.training and torch.equal(batch, before) and not torch.allclose(restored, batch, atol=1e-3)


def test_input_space_converts_there_and_back(model_file):
    srgb = torch.rand(3, 16, 16)
    expected = convert(udctoolbox.restore(model_file, convert(srgb, "srgb", "linear")), "linear", "srgb")
    torch.testing.assert_close(udctoolbox.restore(model_file, srgb, input_space="srgb"), expected)
    with pytest.raises(InputError, match="scale them"):
        udctoolbox.restore(model_file, 255 * srgb)


def test_files_keep_their_stem_depth_alpha_and_folder(udctool, model_file):
    deep = RNG.integers(65536, size=(10, 14, 4), dtype=np.uint16)
    write_frame("in/sub/größe 1.PNG", Frame(deep[..., :3], deep[..., 3:]))
    Image.new("L", (9, 6), 100).save("in/photo.v2.JPG")
    code, _, said = udctool("restore", model_file, "in", "-o", "out")
    assert code == 0 and "linear" in said
    result = read_frame("out/sub/größe 1.PNG")
    assert result.pixels.dtype == np.uint16 and np.array_equal(result.alpha, deep[..., 3:])
    assert read_frame("out/photo.v2.png").pixels.shape == (6, 9, 1)


def test_good_files_are_finished_and_bad_ones_listed(udctool, model_file, pairs):
    shutil.copytree(pairs / "LQ", "in")
    Path("in/1.png").write_bytes(Path("in/1.png").read_bytes()[:200])
    Image.open("in/2.png").save("in/2.jpg")
    code, _, error = udctool("restore", model_file, "in", "gone.png", "-o", "out")
    assert code == 2 and all(name in error for name in ("1.png is cut short", "2.jpg", "2.png", "gone.png"))
    assert sorted(path.name for path in Path("out").iterdir()) == ["0.png", "3.png", "4.png"]


def test_no_file_is_lost(udctool, model_file, identity_file, pairs):
    shutil.copytree(pairs / "LQ", "in")
    Path("alias").symlink_to("in")
    for folder in ("in", "alias"):
        code, _, error = udctool("restore", model_file, "in", "-o", folder, "--overwrite")
        assert code == 2 and "overwrite the input" in error
    assert Path("in/0.png").read_bytes() == (pairs / "LQ/0.png").read_bytes()

    assert [udctool("restore", model_file, "in", "-o", "in/out").code for _ in range(2)] == [0, 0]
    first = Path("in/out/0.png").read_bytes()
    assert udctool("restore", identity_file, "in", "-o", "in/out").code == 2
    assert Path("in/out/0.png").read_bytes() == first and not Path("in/out/out").exists()
    assert udctool("restore", identity_file, "in", "-o", "in/out", "--overwrite").code == 0
    assert Path("in/out/0.png").read_bytes() != first


def test_a_generator_is_not_a_restorer():
    with pytest.raises(InputError, match="is a generator"):
        udctoolbox.restore("sgm_toled", torch.rand(3, 8, 8))

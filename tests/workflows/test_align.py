import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import udctoolbox
from udctoolbox.data.layouts import SCORING, find_pairs
from udctoolbox.data.pairs import fingerprint, scene_fingerprint
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import read_frame, write_frame

SIZE = (96, 128)


def shift(path):
    write_frame(path, Frame(np.roll(read_frame(path).pixels, (3, -5), (0, 1))))


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


@pytest.fixture
def data(make_pairs):
    shift(make_pairs("data", 3, SIZE) / "HQ/1.png")
    return Path("data")


def test_the_command_writes_a_dataset_that_check_passes(udctool, data):
    true = read_frame(data / "HQ/1.png").pixels
    shutil.copy(data / "HQ/0.png", data / "HQ/2.png")
    done = udctool("align", data, "-o", "out")
    assert done.code == 0 and "3.0 px up and 5.0 px right" in done.out and "2 is left out" in done.out
    for name in ("LQ/0.png", "HQ/0.png", "LQ/1.png"):
        assert Path("out", name).read_bytes() == (data / name).read_bytes()
    (untouched, aligned), original = find_pairs("out"), find_pairs(data)[1].pixels()
    assert untouched.mask is untouched.origin is None
    assert aligned.origin == (fingerprint(*original), scene_fingerprint(original[1]))
    valid = aligned.valid()
    assert not valid[-3:].any() and not valid[:, :5].any() and valid[5:-8, 10:-5].all()
    assert np.abs(aligned.pixels()[1] - np.roll(true, (-3, 5), (0, 1)).astype(int))[valid].mean() < 1
    assert not udctoolbox.check("out").findings


def test_only_its_own_output_is_replaced(udctool, data):
    udctoolbox.align(data, "out")
    udctoolbox.align(data, "out", exclude=["1"])
    assert [pair.name for pair in find_pairs("out")] == ["0", "2"]
    shift("out/HQ/0.png")
    shutil.copytree(data, "theirs")
    before = files(".")
    for output in ("out", "theirs", data, data / "aligned"):
        assert udctool("align", data, "-o", output).code == 2
    assert files(".") == before


def test_splits_stay_apart_and_foreign_masks_are_ignored(make_pairs):
    make_pairs("data/train", 2, SIZE)
    shift(make_pairs("data/test", 1, SIZE, first=2) / "HQ/2.png")
    shutil.copytree("data/train/LQ", "data/train/masks")
    assert list(udctoolbox.align("data", "out").changed) == ["test/2"]
    assert [(p.name, bool(p.mask)) for p in (*find_pairs("out"), *find_pairs("out", SCORING))] == [
        ("0", False),
        ("1", False),
        ("2", True),
    ]
    with pytest.raises(udctoolbox.InputError, match="holds a split"):
        udctoolbox.align("data/train", "out")


def store_turned(path):
    exif = Image.Exif()
    exif[274] = 6
    Image.open(path).save(path, exif=exif)


def store_as(function, suffix):
    def store(path):
        pixels = function(read_frame(path).pixels)
        path.unlink()
        write_frame(path.with_suffix(suffix), Frame(pixels))

    return store


@pytest.mark.parametrize(
    "store",
    [
        store_turned,
        store_as(lambda pixels: pixels[..., 1:2], ".png"),
        store_as(lambda pixels: pixels.astype(np.uint16) * 16 + 1, ".png"),
        store_as(lambda pixels: pixels[..., [1, 0, 2, 1]] * np.float32(4), ".npy"),
    ],
    ids=["exif", "grey", "12-bit", "four planes to 1023"],
)
def test_written_pairs_read_as_those_in_memory(data, store):
    for path in list(data.glob("*/*.png")):
        store(path)
    result = udctoolbox.align(data, "out")
    written = find_pairs("out", encoding=result.pairs[0].encoding)
    assert list(result.changed) == ["1"] and np.array_equal(written[1].valid(), result.pairs[1].valid())
    for pair, other in zip(written, result.pairs, strict=True):
        (degraded, clean), valid = pair.tensors(), ... if pair.mask is None else pair.valid()
        assert np.allclose(pair.pixels(), other.pixels()) and (degraded - 0.6 * clean).mean(0)[valid].std() < 0.012
